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
  bool hasRoom() const { return unpaid_.size() + heldCount_ + posted_ < kMaxSlicesPerLane && lanes_.hasRoom(route_); }
  uint64_t meteredBytes() const { return meteredBytes_; }

  // Takes the message's next `length` bytes.
  void add(Send& send, uint32_t length, Time now);

  // Whether advance() has something to come back to.
  bool waits() const { return heldCount_ != 0 || !unpaid_.empty() || unasked_ != 0; }
  void advance(Time now);

  void onGrant(Credit credit, Time now);
  // Returns how many messages that finishes.
  uint32_t onDelivered(uint32_t lane, uint32_t slices, Time now);

  void open(Time now);
  void onLane(uint32_t lane, bool open, Time now);

  // Takes what will never be delivered off the shared meter.
  void abandon() { use_.meter->withdraw(std::exchange(meteredBytes_, 0)); }

 private:
  struct Piece {
    Send* send = nullptr;
    uint32_t offset = 0;
    uint32_t length = 0;
  };

  struct Flight {
    Send* send = nullptr;
    uint32_t length = 0;
    bool metered = false;
  };

  void spendCredit(Time now);
  void release(const Piece& piece, bool metered, bool paid, bool queued, Time now);
  bool shouldHold(Time now) const;
  void post(Time now);
  void orderLane(Time now);

  SendLanes& lanes_;
  LaneSupply* const supply_;
  const LaneTraits traits_;
  const uint32_t route_;
  const RouteUse use_;
  LaneSet laneSet_;
  uint64_t meteredBytes_ = 0;

  Credit unasked_ = 0;
  int64_t credit_ = 0;  // below zero once the receiver has been silent for too long
  Time patienceEnds_{};
  uint32_t heldCount_ = 0;
  Time holdUntil_{};
  uint32_t posted_ = 0;

  std::vector<Ring<Flight, kMaxSlicesPerLane>> flights_;  // for each lane
  Ring<Piece, kMaxSlicesPerLane> unpaid_;
  std::array<Slice, kMaxBatch> held_;
  std::array<Flight, kMaxBatch> heldFlights_;
};

}  // namespace braid
