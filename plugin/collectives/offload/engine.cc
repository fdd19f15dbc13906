#include "collectives/offload/engine.h"

namespace braid::offload {

OffloadEngine::OffloadEngine(const EngineLayout& layout, const Clock& clock, Mesh& mesh, CopyEngine& copyEngine,
                             Log& log, Memory memory)
    : mesh_(&mesh),
      state_{layout,
             clock,
             mesh,
             copyEngine,
             {memory.planes.data, memory.shared.take(Slots::eagerBytes(layout))},
             memory.shared.takeFor<uint64_t>(static_cast<size_t>(layout.ranks) * trigger::kWordsForRank),
             log},
      fault_(memory.fault) {
  windows().add(kPlanesWindow, memory.planes, std::move(memory.everyonesPlanes));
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
