// One rank's one-sided engine. It has no threads and no GPU of its own, so a test can step many in virtual time.
#pragma once

#include <deque>
#include <mutex>

#include "collectives/offload/worker.h"

namespace braid::offload {

// Values of the fault word. After a failure the waits of braid/device.h return, while a call waits until it is
// abandoned.
inline constexpr uint64_t kFailed = 1;
inline constexpr uint64_t kAbandoned = 2;

class Engine {
 public:
  struct Memory {
    Pages& shared;  // the GPU can reach it
    uint64_t* fault;
    Region planes;
    std::vector<Extent> everyonesPlanes;
  };

  // The mesh is connected. The engine closes it in the end, before its own buffers go.
  Engine(const Layout& layout, const Clock& clock, Mesh& mesh, Mover& mover, Log& log, Memory memory);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  const Layout& layout() const { return commons_.layout; }
  const Mover& mover() const { return commons_.mover; }
  Slots slots() const { return commons_.slots; }
  Windows& windows() { return commons_.windows; }
  Worker& worker(int index) { return workers_[index]; }
  // For receives that the program has posted, and that wait behind other work. Their messages hold up no sender.
  void notePostponed(size_t receives) { commons_.mostPostponed = std::max(commons_.mostPostponed.load(), receives); }

  // The producers' ends, for braid/device.h. The GPU's must be copied to it, once.
  braidDevice forGpu() const { return describe(&Worker::gpuFifo); }
  braidDevice* forHost() { return &forHost_; }

  // Any thread may call these. Only the first failure counts.
  void fail(const Error& error);
  // Ends the kernels that wait for it.
  void abandon();
  bool hasFailed() const { return trigger::look(fault_) != 0; }
  void throwIfFailed() const;
  // Once no worker runs. It lets go of all windows, and tells the peers.
  void disconnect() { mesh_->close(); }

 private:
  struct CloseMesh {
    void operator()(Mesh* mesh) const { mesh->close(); }
  };

  braidDevice describe(trigger::Fifo (Worker::*fifoOf)() const) const;

  braidDevice forHost_{};
  HostPages own_;
  std::unique_ptr<Mesh, CloseMesh> mesh_;
  Commons commons_;
  std::deque<Worker> workers_;
  uint64_t* fault_;
  mutable std::mutex mutex_;
  std::optional<Error> failure_;
};

}  // namespace braid::offload
