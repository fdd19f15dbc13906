// The collectives of braid/braid.h, on one rank of a caller's NCCL communicator. One thread may use it at a time.
//
// Every rank makes each of these calls, so unlike a Router it can choose an algorithm for the whole exchange.
#pragma once

#include "collectives/runtime/group.h"
#include "collectives/runtime/library_log.h"
#include "collectives/runtime/runtime.h"

namespace braid::collective {

// It lives in a shared_ptr, since an open NCCL group holds on to it.
class CollectiveComm : public std::enable_shared_from_this<CollectiveComm> {
 public:
  // All ranks make theirs together. If one has a bad setting, all throw; if their settings differ, all stay with NCCL.
  CollectiveComm(ncclComm* comm, const Environment& environment);

  int ranks() const { return runtime_.nccl().ranks(); }

  // All ranks call it together, and all throw unless each has the same valid schedule.
  const CollectiveAlgorithm& load(const std::string& path);
  const CollectiveAlgorithm& find(std::string_view name);
  std::vector<const CollectiveAlgorithm*> contenders();

  // These only put work on the stream, once any open group has ended.
  void allToAll(const Operands& operands, cu::Stream stream);
  void allToAll(const UnevenOperands& operands, cu::Stream stream);
  void run(const CollectiveAlgorithm* algorithm, const Operands& operands, cu::Stream stream);

  // All ranks call these two together, which starts the offload engine if need be.
  int registerWindow(std::span<std::byte> memory);
  braidDevice* device();
  // For the calls on windows. Throws unless it has started.
  GpuOffload& offload();

  // For any thread.
  void abort() { runtime_.abort(); }

 private:
  void takeWhatMayBeChosen();
  GpuOffload& startOffload();
  size_t scratchBytes() const { return size_t{1024} * policy_.settings.scratchKib; }
  const CollectiveAlgorithm* select(std::string_view call, std::optional<uint64_t> bytes, bool isEven);

  // In a group of its own, or in the program's.
  void inGroup(const std::function<void(NcclGroup&)>& add);
  void callNccl(cu::Stream stream, const std::function<void()>& call);
  void exchange(const CollectiveAlgorithm* algorithm, const std::vector<P2pMessage>& messages, cu::Stream stream);
  void runSchedule(cu::Stream stream, bool needsScratch, std::function<void(ExecutionBackend&)> steps);

  Runtime runtime_;
  ChoiceLog log_;
  Policy policy_;
  std::unique_ptr<AlgorithmRegistry> registry_;
  std::unique_ptr<Selector> selector_;
  offload::EngineLayout offloadLayout_{};
};

}  // namespace braid::collective
