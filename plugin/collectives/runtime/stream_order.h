// NCCL runs a communicator's operations one at a time, in the order of their calls, on whatever streams and in
// whatever graphs they are. This extends that order to Braid's kernels: every operation, NCCL's or Braid's, enters
// before its launch and leaves after it. The GPU's context must be current in all calls.
#pragma once

#include <atomic>
#include <list>
#include <memory>

#include "collectives/runtime/cuda.h"

namespace braid::collective {

class StreamOrder {
 public:
  // Unless NCCL orders a graph's work with that outside it, a graph gets no event nodes, which some may not hold.
  StreamOrder(const Cuda& cuda, bool mixesGraphs) : cuda_(cuda), mixesGraphs_(mixesGraphs), last_(cuda) {}

  // The stream waits for all that has left so far.
  void enter(cu::Stream stream);
  void leave(cu::Stream stream);
  // As for an NCCL group: the first stream, which gets the launch, also waits for the others, and then they for it.
  void enterAll(std::span<const cu::Stream> streams);
  void leaveAll(std::span<const cu::Stream> streams);

  // Blocks the host.
  void awaitAll() const { cuda_.eventSynchronize(last_.get()); }

 private:
  // An event that is outside a graph does not order the graph's own branches.
  struct InGraph {
    explicit InGraph(const Cuda& cuda) : last(cuda) {}

    OwnEvent last;
    unsigned long long capture = 0;
    std::shared_ptr<std::atomic<bool>> isGone;  // CUDA sets it, from a thread of its own
  };

  InGraph* find(const Capture& capture);

  const Cuda& cuda_;
  bool mixesGraphs_;
  OwnEvent last_;
  std::list<InGraph> graphs_;
};

}  // namespace braid::collective
