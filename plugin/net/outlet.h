#pragma once

#include <vector>

#include "base/ring.h"
#include "net/send.h"

namespace braid {

// One connection's way out on one route. It gets credit for what the dispatcher gives it, gathers slices into chains,
// and sees them delivered.
class Outlet {
 public:
  Outlet(SendLanes& lanes, LaneSupply* supply, const LaneTraits& traits, uint32_t route, const RouteUse& use);

  const RouteUse& use() const { return use_; }
  bool isOpen() const { return laneSet_.isOpen(); }
  // Any one lane can then take all of the route's slices.
  bool hasRoom() const { return backlog_.size() + heldCount_ + posted_ < kMaxSlicesPerLane && lanes_.hasRoom(route_); }
  uint64_t backlogBytes() const { return backlogBytes_; }
  uint64_t meteredBytes() const { return meteredBytes_; }

  // Takes the message's next `length` bytes.
  void add(Send& send, uint32_t length, Time now);

  // Whether advance() has something to come back to.
  bool waits() const { return heldCount_ != 0 || !backlog_.empty() || unasked_ != 0; }
  void advance(Time now);

  void onGrant(Credit credit, Time now);
  // Returns how many messages that finishes.
  uint32_t onDelivered(uint32_t lane, uint32_t slices, Time now);

  // From the background thread.
  void tend(Time now);

  void open(Time now);
  void onLane(uint32_t lane, bool open, Time now);

  // Takes what will never be delivered off the shared meter.
  void abandon();

 private:
  struct Piece {
    Send* send = nullptr;
    uint32_t offset = 0;
    uint32_t length = 0;
    bool paid = false;  // credit has been asked for it
  };

  struct Flight {
    Send* send = nullptr;
    uint32_t length = 0;
    bool metered = false;
    bool paced = false;
    Time releasedAt{};
  };

  bool needsCredit(const Send& send, Time now) const;
  void takeOff(uint64_t metered);
  bool sprays(Time now) const;
  bool isPaced(const Send& send, Time now) const;
  uint32_t allowance() const;
  RailLoad& rail() const { return use_.meter->rail(); }
  void drainBacklog(Time now);
  void hold(const Piece& piece, const Flight& flight, bool queued);
  bool shouldHold(Time now) const;
  void post(Time now, bool spraying);
  void onLanded(uint32_t lane, const Flight& flight, Time now);
  void review(Time now);
  void orderLane(Time now);

  SendLanes& lanes_;
  LaneSupply* const supply_;
  const LaneTraits traits_;
  const uint32_t route_;
  const RouteUse use_;
  LaneSet laneSet_;
  uint64_t meteredBytes_ = 0;

  uint64_t backlogBytes_ = 0;
  Credit unasked_ = 0;
  int64_t credit_ = 0;  // below zero after slices have left without waiting for it
  Time patienceEnds_{};
  uint32_t heldCount_ = 0;
  Time holdUntil_{};
  uint32_t posted_ = 0;
  uint64_t pacedBytes_ = 0;  // in flight
  bool metCrowd_ = false;    // at the receiver, since the last review
  bool watchesForLoss_ = false;
  uint32_t episodesReported_ = 0;

  std::vector<Ring<Flight, kMaxSlicesPerLane>> flights_;  // for each lane
  Ring<Piece, kMaxSlicesPerLane> backlog_;                // what waits for credit, or for room in a window
  std::array<Slice, kMaxBatch> held_;
  std::array<Flight, kMaxBatch> heldFlights_;
};

}  // namespace braid
