// Braid's collectives on one rank of a caller's NCCL communicator. One thread may use it at a time.
#pragma once

#include <functional>
#include <set>

#include "collective/kernels.h"
#include "collective/roll_call.h"
#include "collective/selector.h"

namespace braid::collective {

class Communicator {
 public:
  // All ranks make theirs together. If one has a bad setting, all throw; if their settings differ, all stay with NCCL.
  Communicator(ncclComm* comm, const Environment& environment);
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

 private:
  struct Device;

  // Runs `prepare`, which returns a digest, and tells all ranks how it went. Throws on all of them if it did on one.
  std::vector<Answer> agree(const std::function<uint64_t()>& prepare);
  void meet(const Environment& environment);
  void runOn(cu::Stream stream, const Routine& routine, const auto& operands);
  Selection select(std::string_view call, std::optional<uint64_t> bytes);

  NcclCalls nccl_;
  const Cuda& cuda_;
  PrimaryContext context_;
  std::unique_ptr<Device> device_;
  uint64_t host_;
  Routine allAtOnce_;
  Policy policy_;
  std::unique_ptr<Registry> registry_;
  std::unique_ptr<Selector> selector_;
  bool ranksDiffer_ = false;
  std::set<std::tuple<std::string_view, int, const Algorithm*>> logged_;  // calls, sizes and choices
};

}  // namespace braid::collective
