// One rank's one-sided engine. It has no threads and no GPU of its own, so a test can step many in virtual time.
#pragma once

#include <deque>
#include <mutex>

#include "collectives/offload/host_pages.h"
#include "collectives/offload/worker.h"

namespace braid::offload {

// Values of the fault word. After a failure the waits of braid/device.h return, while a call waits until it is
// abandoned.
inline constexpr uint64_t kFailed = 1;
inline constexpr uint64_t kAbandoned = 2;

class OffloadEngine {
 public:
  struct Memory {
    PageAllocator& shared;  // the GPU can reach it
    uint64_t* fault;
    rma::WindowMemory planes;
  };

  // The group is connected. The engine closes it in the end, before its own buffers go.
  OffloadEngine(const EngineLayout& layout, const Clock& clock, rma::OneSided& group, CopyEngine& copyEngine, Log& log,
                Memory memory);
  OffloadEngine(const OffloadEngine&) = delete;
  OffloadEngine& operator=(const OffloadEngine&) = delete;

  const EngineLayout& layout() const { return state_.layout; }
  const CopyEngine& copyEngine() const { return state_.copyEngine; }
  Slots slots() const { return state_.slots; }
  WindowTable& windows() { return state_.windows; }
  OffloadWorker& worker(int index) { return workers_[index]; }
  // For receives that the program has posted, and that wait behind other work. Their messages hold up no sender.
  void notePostponed(size_t receives) { state_.mostPostponed = std::max(state_.mostPostponed.load(), receives); }

  // The producers' ends, for braid/device.h. The GPU's must be copied to it, once.
  braidDevice forGpu() const { return describe(&OffloadWorker::gpuFifo); }
  braidDevice* forHost() { return &forHost_; }

  // Any thread may call these. Only the first failure counts.
  void fail(const Error& error);
  // Ends the kernels that wait for it.
  void abandon();
  bool hasFailed() const { return trigger::look(fault_) != 0; }
  void throwIfFailed() const;
  // Once no worker runs. It lets go of all windows, and tells the peers.
  void disconnect() { group_->close(); }

 private:
  struct CloseGroup {
    void operator()(rma::OneSided* group) const { group->close(); }
  };

  braidDevice describe(trigger::Fifo (OffloadWorker::*fifoOf)() const) const;

  braidDevice forHost_{};
  HostPages own_;
  std::unique_ptr<rma::OneSided, CloseGroup> group_;
  EngineState state_;
  std::deque<OffloadWorker> workers_;
  uint64_t* fault_;
  mutable std::mutex mutex_;
  std::optional<Error> failure_;
};

}  // namespace braid::offload
