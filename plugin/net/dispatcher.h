#pragma once

#include <vector>

#include "net/outlet.h"
#include "route/slicer.h"

namespace braid {

// Cuts a connection's messages up, and shares them among its routes.
class Dispatcher {
 public:
  Dispatcher(SendLanes& lanes, LaneSupply* supply, const LaneTraits& traits, const std::vector<RouteUse>& routes,
             bool maySplit, const Clock& clock);
  ~Dispatcher() { abandon(); }

  void add(Send& send);
  void onDelivered(uint32_t route, uint32_t lane, uint32_t slices) {
    unfinished_ -= outlets_[route].onDelivered(lane, slices, clock_.now());
  }
  void onGrant(uint32_t route, Credit credit) { outlets_[route].onGrant(credit, clock_.now()); }
  void onLane(uint32_t route, uint32_t lane, bool open);

  // Sends what was waiting for room, for credit, or for its chain to fill.
  void advance() {
    if (!uncut_.empty() || waiting_ != 0) resume();
  }

  void tend() {
    for (Outlet& outlet : outlets_) outlet.tend(clock_.now());
  }

  // Takes what will never be delivered off the shared meters.
  void abandon();

  bool busy() const { return unfinished_ != 0; }
  RouteMask openRoutes() const { return open_; }

 private:
  void resume();
  bool cut(Send& send, Time now);
  bool plan(const Send& send, uint32_t bytes, Time now, Shares& shares);
  bool callsForRelief(const Send& send, Time now);
  Bid bidOf(uint32_t route, Time now) const;
  void favourHome(std::span<Bid> bids, RouteMask routes) const;
  void chargeFixedRates(const Shares& shares);

  const uint32_t maxSliceBytes_;
  const SlicingRules rules_;
  const Clock& clock_;
  std::vector<Outlet> outlets_;
  RouteMask open_ = 0;
  RouteMask home_ = 0;
  RouteMask relief_ = 0;
  RouteMask far_ = 0;
  RouteMask waiting_ = 0;
  uint32_t unfinished_ = 0;
  std::array<double, kMaxRoutes> virtualWaits_{};  // with fixed rates: how far each route is ahead of its share
  Ring<Send*, kMaxMessages> uncut_;
};

}  // namespace braid
