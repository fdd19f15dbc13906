#include "collectives/offload/engine.h"

namespace braid::offload {

OffloadEngine::OffloadEngine(const EngineLayout& layout, const Clock& clock, rma::OneSided& group,
                             CopyEngine& copyEngine, Log& log, Memory memory)
    : group_(&group),
      state_{layout,
             clock,
             group,
             copyEngine,
             {memory.planes.data, memory.shared.take(Slots::eagerBytes(layout))},
             memory.shared.takeFor<uint64_t>(static_cast<size_t>(layout.ranks) * trigger::kWordsForRank),
             own_.take(PeerChannel::ringOf(layout.ranks, false)),
             log},
      fault_(memory.fault) {
  const std::span signals(state_.signals, static_cast<size_t>(layout.ranks) * trigger::kWordsForRank);
  rma::check(group.addWindow(kSignalsWindow, {std::as_writable_bytes(signals).data(), signals.size_bytes()}));
  rma::check(group.addWindow(kRingsWindow, {state_.rings, PeerChannel::ringOf(layout.ranks, false)}));
  rma::check(group.addWindow(kPlanesWindow, memory.planes));
  for (int index = 0; index < layout.workers; ++index) workers_.emplace_back(state_, index, memory.shared, own_);
  forHost_ = describe(&OffloadWorker::hostFifo);
}

braidDevice OffloadEngine::describe(trigger::Fifo (OffloadWorker::*fifoOf)() const) const {
  const auto timeoutNs = static_cast<uint64_t>(layout().timeout.count());
  braidDevice device{layout().rank, layout().ranks, layout().workers, timeoutNs, state_.signals, fault_};
  for (int index = 0; index < layout().workers; ++index) device.fifos[index] = (workers_[index].*fifoOf)();
  return device;
}

void OffloadEngine::fail(const Error& error) {
  const std::lock_guard lock(mutex_);
  if (failure_) return;
  failure_ = error;
  trigger::note(fault_, kFailed);
}

void OffloadEngine::abandon() {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = Error(Fault::kUsage, "the communicator was aborted; destroy it");
  trigger::note(fault_, kAbandoned);
}

void OffloadEngine::throwIfFailed() const {
  if (!hasFailed()) return;
  const std::lock_guard lock(mutex_);
  if (failure_) throw Error(*failure_);
}

}  // namespace braid::offload
