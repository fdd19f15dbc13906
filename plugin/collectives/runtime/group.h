// A thread's NCCL group, with Braid's share of it. NCCL launches a group's work when the outermost ends, and so does
// this. A call outside any group is a group of its own.
//
// What a group holds must be able to make progress together. So its eager sends, which wait for no peer, go before
// NCCL's kernel, and its receives after it. That order is safe if the GPU runs them one by one, and on a side stream
// the receives may overlap. If NCCL has nothing to do, one kernel does both.
#pragma once

#include <functional>

#include "collectives/runtime/comm_state.h"

namespace braid::collective {

class GpuOffload;

class NcclGroup {
 public:
  static constexpr uint64_t kLast = UINT64_MAX;

  static NcclGroup& ofThread();

  bool isOpen() const { return depth_ > 0; }

  // As ncclGroupStart, ncclGroupEnd and ncclGroupSimulateEnd, which they call.
  int start();
  int end();
  int simulateEnd(void* estimate);

  // For the calls that have been made to NCCL in the open group.
  void noteResult(int result);
  void noteOperation(std::shared_ptr<CommState> commState, cu::Stream stream);

  // Into the open group. `commState` keeps the engine alive too. Throws if the engine has failed, which leaves the
  // other communicators their work.
  void offload(std::shared_ptr<CommState> commState, GpuOffload& engine, cu::Stream stream, const P2pMessage& message);
  void recordAtLaunch(const CommState& commState, cu::Event event);

  // Runs `action` once NCCL has launched the open group, or at once if there is none. It may wait for other ranks,
  // whose group may have another order. So one GPU's actions go by `turn`, which is equal on all ranks, and those of
  // several GPUs run side by side.
  void afterwards(int gpu, uint64_t turn, std::function<void()> action);
  // Lets go of something only after that.
  void keep(std::shared_ptr<void> held);

 private:
  // One communicator's work.
  struct Part {
    void launchOffloaded(std::vector<P2pMessage> messages, bool isBesideNccl) const;
    void forkSideStream();

    std::shared_ptr<CommState> commState;
    GpuOffload* engine = nullptr;
    std::vector<cu::Stream> streams;
    std::vector<P2pMessage> offloaded;
    cu::Event launchEvent = nullptr;
    bool hasNcclWork = false;
    bool isForked = false;
  };

  struct Deferred {
    int gpu;
    uint64_t turn;
    std::function<void()> run;
  };

  struct Contents {
    void beforeNccl();
    void afterNccl(bool inProgress);
    void runActions();

    std::vector<Part> parts;
    std::vector<Deferred> actions;
    std::vector<std::shared_ptr<void>> held;
    bool hasNcclWork = false;  // on any communicator
    bool hasFailed = false;
  };

  Part& partFor(std::shared_ptr<CommState> commState, GpuOffload* engine, cu::Stream stream);
  void returnOwnMessages(Part& part);

  int depth_ = 0;
  Contents contents_;
};

}  // namespace braid::collective
