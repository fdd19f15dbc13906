#pragma once

#include <vector>

#include "base/ring.h"
#include "net/connection.h"
#include "route/slicer.h"

namespace braid {

// A message that has met its buffer.
struct Send : Request {
  const std::byte* data = nullptr;
  uint32_t size = 0;
  const Memory* memory = nullptr;  // null once done
  Sequence buffer = 0;
  Advert advert;
  RouteMask routes = 0;  // those that may touch both buffers

  uint32_t cutBytes = 0;
  uint32_t slices = 0;
  uint32_t undelivered = 0;
  bool allCut = false;
};

// Cuts a connection's messages into slices, chooses their routes and lanes, and gathers them into chains.
class Dispatcher {
 public:
  Dispatcher(SendLanes& lanes, const LaneTraits& traits, const std::vector<RouteUse>& routes, bool maySplit,
             const Clock& clock);
  ~Dispatcher() { abandon(); }

  void add(Send& send);
  void onDelivered(uint32_t route, uint32_t lane, uint32_t slices);

  // Sends what was waiting for room, or for its chain to fill.
  void advance() {
    if (!uncut_.empty() || heldRoutes_ != 0) resume();
  }

  // Takes what will never be delivered off the shared meters.
  void abandon();

  bool busy() const { return unfinished_ != 0; }
  RouteMask allRoutes() const { return (1U << routes_.size()) - 1; }

 private:
  struct Flight {
    Send* send = nullptr;
    uint32_t length = 0;
  };

  struct Lane {
    Ring<Flight, kMaxSlicesPerLane> flights;
    uint64_t bytes = 0;
  };

  struct Route {
    // Any one lane can then take all of the route's slices.
    bool hasRoom() const { return posted + heldCount < kMaxSlicesPerLane; }

    RouteUse use;
    std::vector<Lane> lanes;
    uint32_t lastLane = 0;
    uint32_t followers = 0;
    uint32_t posted = 0;
    uint64_t meteredBytes = 0;
    double virtualWait = 0;  // with a fixed rate: how far it is ahead of its share

    std::array<Slice, kMaxBatch> held;
    std::array<Send*, kMaxBatch> heldSends{};
    uint32_t heldCount = 0;
    Time holdUntil{};
  };

  void resume();
  bool cut(Send& send, Time now);
  bool plan(const Send& send, uint32_t bytes, Time now, Shares& shares);
  Bid bidOf(const Route& route, Time now) const;
  void favourHome(std::span<Bid> bids) const;
  void chargeFixedRates(const Shares& shares);
  void addSlice(uint32_t index, Send& send, uint32_t length, Time now);
  bool shouldHold(const Route& route, Time now) const;
  uint32_t chooseLane(Route& route) const;
  void post(uint32_t index);

  SendLanes& lanes_;
  const LaneTraits traits_;
  const SlicingRules rules_;
  const Clock& clock_;
  std::vector<Route> routes_;
  Ring<Send*, kMaxMessages> uncut_;
  RouteMask heldRoutes_ = 0;
  uint32_t unfinished_ = 0;
};

}  // namespace braid
