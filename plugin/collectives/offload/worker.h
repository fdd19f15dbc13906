// What one thread does: it owns some of the peers, and serves their channels, triggers and share of each call.
#pragma once

#include "collectives/offload/exchange.h"
#include "collectives/offload/pages.h"
#include "collectives/offload/trigger_queue.h"
#include "common/log.h"

namespace braid::offload {

// What the workers of one engine share.
struct EngineState {
  EngineLayout layout;
  const Clock& clock;
  rma::OneSided& group;
  CopyEngine& copyEngine;
  Slots slots;
  uint64_t* signals;
  std::byte* rings;
  Log& log;
  WindowTable windows{group};
  std::atomic<uint64_t> sharesDone{0};
  std::atomic<size_t> mostPostponed{0};
};

class OffloadWorker {
 public:
  // The GPU must be able to reach `shared`.
  OffloadWorker(EngineState& state, int index, PageAllocator& shared, PageAllocator& own);
  OffloadWorker(const OffloadWorker&) = delete;
  OffloadWorker& operator=(const OffloadWorker&) = delete;

  trigger::Fifo gpuFifo() const { return fromGpu_.queue.producersEnd(); }
  trigger::Fifo hostFifo() const { return fromHost_.queue.producersEnd(); }

  // True if anything moved. An error is final.
  bool step();
  // It waits for nothing that it has begun.
  bool isIdle() const;
  // Of its last call.
  bool isBesideNccl() const { return isBesideNccl_; }
  // Payloads are on the wire, and the network may need its processor for them.
  bool hasBulk() const;

  void leave();
  bool isClosed() const;
  bool hasPutsInFlight() const;

 private:
  struct Source {
    TriggerQueue queue;
    std::vector<rma::Ticket> quiet;  // by channel, while the next trigger is a quiet
    std::optional<Time> blockedSince;
  };

  bool runCall();
  bool runTriggers();
  // Returns how many it carried out.
  uint64_t serve(Source& source, uint64_t most);
  // Returns the channel that it has to wait for, if any.
  const PeerChannel* execute(Source& source, trigger::Trigger trigger);
  const PeerChannel* awaitQuiet(Source& source);
  void answerWaiter(const PeerChannel& channel, uint64_t word, uint64_t value, bool overdue) const;
  // Whether the timeout has passed since `since`, which it sets if need be.
  bool isOverdue(std::optional<Time>& since) const;
  double timeoutSeconds() const { return toSeconds(state_.layout.timeout); }

  EngineState& state_;
  std::vector<PeerChannel> channels_;
  Exchange exchange_;
  Source fromGpu_;
  Source fromHost_;
  uint64_t hostUpTo_ = 0;
  uint64_t gpuFirstUpTo_ = 0;
  uint64_t callsBegun_ = 0;
  bool inCall_ = false;
  bool isBesideNccl_ = false;
  std::optional<Time> stalledSince_;
};

}  // namespace braid::offload
