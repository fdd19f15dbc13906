// Chooses the way of each send and receive of a program that knows nothing of Braid: the offload engine, or NCCL.
//
// It goes by the message's size alone, which both ends know. So they agree whatever calls, groups, streams or graphs
// each has put the message in, and whatever the other ranks do. No rank could know that all the others are in one
// all-to-all, so the algorithms that forward data or go in rounds are not for it.
#pragma once

#include "collectives/runtime/library_log.h"
#include "collectives/runtime/runtime.h"

namespace braid::collective {

class Router {
 public:
  // All ranks call it together, for a new communicator. Null if no setting or profile could take a message from NCCL;
  // it has then made no call and allocated nothing. Throws on a bad setting.
  static std::shared_ptr<Router> open(ncclComm* comm, const Environment& environment);

  Router(ncclComm* comm, const Environment& environment);

  CommState& commState() const { return runtime_.commState(); }
  // False if the ranks found, once they had met, that all messages stay NCCL's.
  bool isActive() const { return runtime_.offload() != nullptr; }
  // Null for NCCL.
  GpuOffload* engineFor(size_t bytes);

 private:
  void start(const Policy& policy, const Environment& environment);

  Runtime runtime_;
  ChoiceLog log_;
  MessageChoice choice_;
};

}  // namespace braid::collective
