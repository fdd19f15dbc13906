#pragma once

#include <deque>
#include <vector>

#include "common/ring.h"
#include "net/pacer.h"
#include "net/purse.h"
#include "net/send.h"

namespace braid {

// One connection's way out on one route. What the dispatcher gives it waits for its purse and its pacer, and leaves in
// chains, which it sees delivered.
class Outlet {
 public:
  Outlet(const Transport<SendLanes>& transport, Liaison& liaison, uint32_t route, const RouteUse& use,
         watch::Journal* journal);

  const RouteUse& use() const { return use_; }
  // Any one lane can then take all of the route's slices.
  bool hasRoom() const { return backlog_.size() + heldCount_ + posted_ < kMaxSlicesPerLane && lanes_.hasRoom(route_); }
  uint64_t backlogBytes() const { return backlogBytes_; }
  uint64_t meteredBytes() const { return meteredBytes_; }
  uint64_t deliveredBytes() const { return deliveredBytes_; }
  uint32_t lanes() const { return laneSet_.activeLanes(); }

  void add(const Piece& piece, Time now);

  // Whether advance() has something to come back to.
  bool waits() const { return heldCount_ != 0 || !backlog_.empty() || purse_.hasToAsk(); }
  void advance(Time now);

  void onGrant(Credit credit, Time now) { purse_.onGrant(credit, now); }
  // Returns how many messages that finishes.
  uint32_t onDelivered(uint32_t lane, uint32_t slices, Time now);

  // From the background thread.
  void tend(Time now) { pacer_.tend(lanes_, route_, meteredBytes_ != 0, now); }

  void onLane(uint32_t lane, bool open, Time now);

  // Gives back what it has not posted. The rest stays until one of the next two says what became of it. They return how
  // many messages that finishes.
  void close(std::deque<Piece>& orphans);
  uint32_t settle(uint32_t lane, uint32_t arrived, std::deque<Piece>& orphans);
  uint32_t settleFilled(Sequence before);
  bool hasFlights() const { return posted_ != 0; }
  void setShorthanded(bool shorthanded) { pacer_.setShorthanded(shorthanded); }
  // With one lane.
  void open(Generation generation);

  // Takes what will never be delivered off the shared meter.
  void abandon();

 private:
  struct Waiting {
    Piece piece;
    bool paid = false;  // credit has been asked for it
  };

  struct Flight {
    Piece piece;
    bool metered = false;
    bool paced = false;
    Time releasedAt{};
  };

  struct Lane {
    uint32_t landed = 0;  // slices, through all generations
    Ring<Flight, kMaxSlicesPerLane> flights;
  };

  bool needsCredit(const Send& send, Time now) const;
  void takeOff(uint64_t metered);
  bool sprays(Time now) const;
  RailLoad& rail() const { return use_.meter->rail(); }
  [[gnu::noinline]] void drainBacklog(Time now);
  void hold(const Flight& flight, bool queued, bool paid);
  bool shouldHold(Time now) const;
  void post(Time now, bool spraying);
  [[gnu::cold, gnu::noinline]] void traceChain(uint32_t count) const;
  Flight land(Lane& lane, uint32_t& finished);
  uint32_t landInDoubt(Lane& lane);
  [[gnu::noinline]] void onLanded(uint32_t lane, const Flight& flight, Time now);
  [[gnu::noinline]] void review(Time now);
  void orderLane(Time now);

  SendLanes& lanes_;
  Liaison& liaison_;
  watch::Journal* const journal_;  // null without a trace
  const LaneTraits traits_;
  const uint32_t route_;
  const RouteUse use_;
  Generation generation_ = 0;
  LaneSet laneSet_;
  Purse purse_;
  Pacer pacer_;
  uint64_t meteredBytes_ = 0;
  uint64_t deliveredBytes_ = 0;

  uint64_t backlogBytes_ = 0;
  uint32_t heldCount_ = 0;
  uint32_t heldBytes_ = 0;
  Time holdUntil_{};
  uint32_t posted_ = 0;
  bool metCrowd_ = false;  // at the receiver, since the last review

  std::vector<Lane> places_;
  Ring<Waiting, kMaxSlicesPerLane> backlog_;  // what waits for credit, or for room in a window
  std::array<Slice, kMaxBatch> held_;
  std::array<Flight, kMaxBatch> heldFlights_;
};

}  // namespace braid
