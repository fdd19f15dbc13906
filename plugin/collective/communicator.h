// Braid's collectives on one rank of a caller's NCCL communicator. One thread may use it at a time.
#pragma once

#include <set>

#include "collective/offload.h"
#include "collective/selector.h"

namespace braid::collective {

class Communicator {
 public:
  // All ranks make theirs together. If one has a bad setting, all throw; if their settings differ, all stay with NCCL.
  // Any thread may set `aborted`, which ends all that waits for the offload engine.
  Communicator(ncclComm* comm, const Environment& environment, const std::atomic<bool>& aborted);
  ~Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  int ranks() const { return nccl_.ranks(); }

  // All ranks call it together, and all throw unless each has the same valid schedule.
  const Algorithm& load(const std::string& path);
  const Algorithm& find(std::string_view name);
  std::vector<const Algorithm*> contenders();

  // These only put work on the stream.
  void allToAll(const Operands& operands, cu::Stream stream);
  void allToAll(const UnevenOperands& operands, cu::Stream stream);
  void run(const Algorithm* algorithm, const Operands& operands, cu::Stream stream);

  // All ranks call these two together, which starts the offload engine if need be.
  int registerWindow(std::span<std::byte> memory);
  braidDevice* device();
  // For the calls on windows. Throws unless it has started.
  Offload& offload();

 private:
  struct Device;

  void meet(const Environment& environment);
  void meetForOffload();
  Offload& startOffload();
  // With no algorithm, in NCCL's pattern.
  void runOn(cu::Stream stream, const Algorithm* algorithm, const auto& operands);
  Selection select(std::string_view call, std::optional<uint64_t> bytes);

  NcclCalls nccl_;
  const Cuda& cuda_;
  PrimaryContext context_;
  std::unique_ptr<Device> device_;
  const std::atomic<bool>& aborted_;
  Routine allAtOnce_;
  Policy policy_;
  std::unique_ptr<Registry> registry_;
  std::unique_ptr<Selector> selector_;
  offload::Layout offloadLayout_{};
  std::optional<Error> noOffload_;  // why it cannot start
  bool ranksDiffer_ = false;
  std::set<std::tuple<std::string_view, int, const Algorithm*>> logged_;  // calls, sizes and choices
};

}  // namespace braid::collective
