// Puts offloaded calls on streams and in graphs, and is the workers' way to the kernel `serve` of kernels/kernels.cu.
#pragma once

#include <deque>

#include "collectives/offload/copy_engine.h"
#include "collectives/offload/layout.h"
#include "collectives/runtime/cuda.h"
#include "collectives/runtime/kernels.h"
#include "common/brief_lock.h"

namespace braid::collective {

class KernelCopyEngine final : public offload::CopyEngine {
 public:
  KernelCopyEngine(const Cuda& cuda, const Kernels& kernels, PinnedPages& pinned, const offload::EngineLayout& layout);
  KernelCopyEngine(const KernelCopyEngine&) = delete;
  KernelCopyEngine& operator=(const KernelCopyEngine&) = delete;

  uint64_t* fault() const { return &control_->fault; }

  // For the caller's thread, which sees to it that calls run one at a time. `wake` is called before the kernel can
  // start, since a launch may block until it ends.
  void launch(offload::OffloadCall call, offload::Slots slots, cu::Stream stream, const std::function<void()>& wake);

  NextCall nextCall() const override;
  const offload::OffloadCall* call(uint64_t number) override;
  CopyTicket copy(std::byte* to, const std::byte* from, size_t bytes) override;
  bool finished(CopyTicket ticket) override;
  void endCall() override;

 private:
  struct Launch : offload::OffloadCall {
    bool captured;
  };

  ServeArguments argumentsFor(Launch& launch, offload::Slots slots) const;
  const Launch* runningLaunch() const;

  const Cuda& cuda_;
  const Kernels& kernels_;
  const offload::EngineLayout layout_;
  ControlBlock* const control_;
  const uint64_t shift_;
  CopyCommand* const ring_;

  // The calls on streams, of which those before `streamedEnded_` can go. A graph owns its own.
  std::deque<std::shared_ptr<Launch>> streamed_;
  std::atomic<uint64_t> streamedLaunched_{0};
  std::atomic<uint64_t> streamedEnded_{0};
  const std::shared_ptr<std::atomic<int>> callsInGraphs_ = std::make_shared<std::atomic<int>>(0);

  std::atomic<uint64_t> ended_{0};
  BriefLock ringLock_;
  uint64_t commands_ = 0;
};

}  // namespace braid::collective
