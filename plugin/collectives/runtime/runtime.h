// One rank's resources for running Braid's algorithms on a communicator. All ranks take each of them together, so
// that none is left waiting for a rank that could not.
#pragma once

#include "collectives/runtime/comm_state.h"
#include "collectives/runtime/gpu_offload.h"
#include "collectives/schedule/policy.h"

namespace braid::collective {

class Runtime {
 public:
  Runtime(std::shared_ptr<CommState> commState, const Environment& environment);
  // Waits for its work.
  ~Runtime();
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  CommState& commState() const { return *commState_; }
  const NcclCalls& nccl() const { return commState_->nccl(); }
  Bootstrap& bootstrap() { return *bootstrap_; }
  const Kernels& kernels() const { return *kernels_; }

  // First of all. Throws on all ranks if `readPolicy` does on one. Returns where the ranks are.
  Partitions agreeOnPolicy(const std::function<const Policy&()>& readPolicy);
  // Then every call must stay NCCL's.
  bool ranksDiffer() const { return ranksDiffer_; }

  // These take their resource at the first call, which blocks until all ranks make it. They throw on all, or on none.
  GpuOffload& startOffload(const offload::EngineLayout& layout, PlanePlace place);
  std::byte* takeScratch(size_t bytes);

  // Why they throw, if that is known.
  const std::optional<Error>& noOffload() const { return noOffload_; }
  const std::optional<Error>& noScratch() const { return noScratch_; }
  bool lacksPlugin() const { return lacksPlugin_; }
  // Null until it has started.
  GpuOffload* offload() const { return offload_.get(); }

  // Ends all that waits for the offload engine, as an abort of the NCCL communicator does. For any thread.
  void abort() { aborted_ = true; }

 private:
  const std::shared_ptr<CommState> commState_;
  std::atomic<bool> aborted_{false};
  std::unique_ptr<Bootstrap> bootstrap_;
  std::shared_ptr<const Kernels> kernels_;
  std::unique_ptr<GpuBlock> scratch_;
  std::unique_ptr<GpuOffload> offload_;
  bool ranksDiffer_ = false;
  bool lacksPlugin_ = false;
  std::optional<Error> noOffload_;
  std::optional<Error> noScratch_;
};

Error settingsDiffer();

}  // namespace braid::collective
