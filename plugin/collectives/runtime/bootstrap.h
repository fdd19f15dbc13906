// How the ranks of a communicator learn, through NCCL, where each is and whether all would choose alike.
#pragma once

#include <functional>

#include "collectives/runtime/cuda.h"
#include "collectives/runtime/nccl_library.h"
#include "common/environment.h"

namespace braid::collective {

struct RankAnswer {
  // Its first word tells an answer from one that has not come, and this layout from any later one.
  static constexpr uint64_t kMark = 0x3230'6469'6172'6242;

  uint64_t mark = kMark;
  uint64_t host = 0;  // equal where NCCL sees one host
  uint64_t nonce = 0;
  uint64_t value = 0;
  uint32_t failed = 0;
  uint32_t hasPlugin = 0;
};

// The first rank whose value is not that of rank 0.
std::optional<int> firstToDiffer(const std::vector<RankAnswer>& answers);

// All ranks make each call together, with the GPU's context current. It blocks until they have.
class Bootstrap {
 public:
  Bootstrap(const NcclCalls& nccl, const Cuda& cuda, const Environment& environment, bool hasPlugin);

  int rank() const { return nccl_.rank(); }
  int ranks() const { return nccl_.ranks(); }

  // Runs `prepare`, and gives every rank what each one's returned. Throws on all of them if it did on one.
  std::vector<RankAnswer> agree(const std::function<uint64_t()>& prepare);
  // Takes an equal share for each rank, and leaves in its place that rank's share for this one.
  void exchange(std::span<std::byte> shares);
  // Has NCCL open its connections for sends and receives.
  void connectPairs();

 private:
  // Fills in the other ranks' parts.
  void gather(std::span<std::byte> all);

  const NcclCalls& nccl_;
  OwnStream stream_;
  PinnedPages pinned_;
  std::byte* buffer_;
  RankAnswer own_;
};

}  // namespace braid::collective
