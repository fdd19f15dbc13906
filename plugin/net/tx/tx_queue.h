#pragma once

#include <deque>

#include "common/ring.h"
#include "net/request.h"
#include "net/route/route.h"
#include "net/transport/stager.h"

namespace braid {

struct Send : Request, Message {
  uint32_t undelivered = 0;     // bytes
  uint32_t unwritten = 0;       // bytes of a write that no route could take
  RouteMask routes = 0;         // those that it may take without more ado
  Stager::Ticket download = 0;  // to its bounce buffer, if it has needed that
  bool isPlain = false;         // it is one slice, has one route to take, and nothing waits before it
  bool awaitsSiblings = false;  // more messages for its receive may come before the next poll, and share its doorbell
};

// One comm's slices on one route. A slice first waits for credit and for room in a window, if it needs those. It then
// joins a post list, which takes one lane. It stays posted there until it is acknowledged, or until the receiver's
// report on a quiesced route says whether it has arrived.
//
// On a sound rail most messages need none of the first steps, and no measuring either. They take postUntimed().
class TxQueue {
 public:
  // `unfinished` counts the comm's messages, and `tracer` may be null.
  TxQueue(uint32_t index, Route& route, Connection& connection, uint32_t& unfinished, telemetry::Tracer* tracer);

  // While there is room, any one lane can take all of the route's slices.
  bool hasRoom() const { return waiting_.size() + listed_ + inFlight_ < kMaxSlicesPerLane && transport_.hasRoom(); }
  void add(Slice slice, Time now);
  // The short way for a plain message. Returns false if it needs add().
  bool postUntimed(Send& send);
  // Whether advance() has something to come back to.
  bool waits() const { return listed_ != 0 || !waiting_.empty() || unasked_ != 0; }
  void advance(Time now);
  void onGrant(Credit credit, Time now);
  void onDelivered(uint32_t lane, uint32_t slices, LazyTime& now);
  // So many of its bytes need no more work. A send is complete when none does.
  void settle(Send& send, uint32_t bytes);
  // Notes what is still out after a poll that began at `since`.
  void look(Time since, Time now);
  // Looks for lost packets at each tick, and returns the level to report if the peer should hear of any.
  std::optional<uint32_t> checkLoss(Time now);
  void watchForLoss() { watchesForLoss_ = true; }
  // The rail's best rate, whenever the peer is due to hear of it. An idle connection says nothing.
  std::optional<PeerComparison::Report> rateToReport(Time now);

  // A further lane has opened, or has been refused.
  void onLane(uint32_t lane, bool open, Time now);
  // Its comm lacks a route, so other ranks will wait for it, and it does not keep to the rail's window.
  void setDegraded(bool degraded) { degraded_ = degraded; }

  // The lanes have stopped. What is not posted goes to `replay`, and what is posted is now in doubt.
  void stop(std::deque<Slice>& replay, Time now);
  // The receiver has stopped the lane too, and `arrived` slices have ever come on it. The others go to `replay`.
  void reconcile(uint32_t lane, uint32_t arrived, std::deque<Slice>& replay);
  // The receiver has closed, with all buffers before this one filled.
  void acknowledgeFilled(Sequence before);
  // Takes what will never be delivered off the estimates and windows that it shares.
  void abandon(Time now);

  bool hasInFlight() const { return inFlight_ != 0; }
  uint64_t waitingBytes() const { return waitingBytes_; }
  uint64_t measuredBytes() const { return measuredBytes_; }
  uint64_t deliveredBytes() const { return deliveredBytes_; }
  uint32_t activeLanes() const { return lanes_.activeLanes(); }

 private:
  struct InFlight {
    uint32_t acknowledged = 0;  // through all generations
    Ring<Slice, kMaxSlicesPerLane> slices;
  };

  bool sprays(Time now) const { return lanes_.maySpray() && rail_.sprays(now); }
  bool needsCredit(CreditTerms terms, Time now) const;
  bool termsNeedCredit(CreditTerms terms) const;
  bool isWindowed(CreditTerms terms, Time now) const;
  uint32_t windowAllows() const;
  void chargeWindow(int64_t bytes);
  [[gnu::noinline]] void release(Time now);
  bool mayHold(Time now) const;
  bool keepsToLane(size_t slices, uint32_t connections) const;
  void post(Time now, bool spraying);
  [[gnu::noinline]] void onTimedDelivered(uint32_t lane, uint32_t slices, Time now);
  const Slice& acknowledge(InFlight& lane);
  void countDelivered(uint64_t bytes);
  [[gnu::noinline]] void onRtt(uint32_t lane, const Slice& slice, Time now);
  [[gnu::noinline]] void reviewLanes(Time now);
  [[gnu::noinline]] void openWhenDrained(uint32_t lane, Time now);
  void unmeasure(uint64_t bytes, Time now);

  const uint32_t index_;
  const Route& route_;
  Transport& transport_;
  RateEstimator& rate_;
  RailLoad& rail_;
  RailStatus& status_;
  SendWindow* const window_;  // null on a lossless rail
  Connection& connection_;
  uint32_t& unfinished_;
  telemetry::Tracer* const tracer_;
  LaneBalancer lanes_;

  Credit unasked_ = 0;
  int64_t credit_ = 0;  // below zero after slices have left without waiting for it
  Time creditDeadline_{};
  uint64_t windowedBytes_ = 0;
  uint32_t lossesReported_ = 0;
  Time reportRateAt_{};
  bool watchesForLoss_ = false;
  bool degraded_ = false;
  bool hasQueue_ = false;  // at the last look

  uint64_t countedIn_ = 0;
  uint64_t waitingBytes_ = 0;
  uint64_t measuredBytes_ = 0;
  uint64_t deliveredBytes_ = 0;
  uint32_t listed_ = 0;
  uint32_t inFlight_ = 0;
  Time behindUntimedAt_{};  // the last look that found a large untimed slice out
  Time holdUntil_{};
  Ring<Slice, kMaxSlicesPerLane> waiting_;
  std::array<Slice, kMaxBatch> postList_;
  std::vector<InFlight> byLane_{1};
};

}  // namespace braid
