#pragma once

#include <deque>
#include <vector>

#include "net/outlet.h"
#include "route/slicer.h"

namespace braid {

// Cuts a connection's messages up, and shares them among its routes. What a fenced route gives back is cut up again.
class Dispatcher {
 public:
  Dispatcher(const Established<SendLanes>& link, const Surroundings& surroundings, Stager& stager,
             watch::Journal* journal);
  ~Dispatcher() { abandon(); }

  void add(Send& send);
  void onDelivered(uint32_t route, uint32_t lane, uint32_t slices) {
    unfinished_ -= outlets_[route].onDelivered(lane, slices, clock_.now());
  }
  void onGrant(uint32_t route, Credit credit) { outlets_[route].onGrant(credit, clock_.now()); }
  void onLane(uint32_t route, uint32_t lane, bool open) { outlets_[route].onLane(lane, open, clock_.now()); }

  // Sends what was waiting for room, for credit, for a route, or for its chain to fill.
  void advance() {
    if (hasBacklog()) resume(clock_.now());
  }

  void tend();

  // After the route's lanes have stopped. What was in flight is in doubt until it is settled.
  void close(uint32_t route);
  // The receiver has stopped the lane too, and `arrived` slices have ever come on it. Returns how many go again.
  uint32_t settle(uint32_t route, uint32_t lane, uint32_t arrived);
  void settleFilled(Sequence before);
  bool mayOpen(uint32_t route) const { return !has(open_, route) && !outlets_[route].hasFlights(); }
  void open(uint32_t route, Generation generation);

  // Takes what will never be delivered off the shared meters.
  void abandon();

  bool busy() const { return unfinished_ != 0; }
  // Closed routes that it has wanted since the last tick.
  RouteMask wishes() const { return wishes_; }
  // Routes are open, but none may touch the next message.
  bool isStranded() const { return stranded_; }
  bool takeUseOfLastResort() { return std::exchange(usedLastResort_, false); }

  // For the counters.
  watch::Wait awaited() const;
  void describe(std::span<watch::RouteRecord> routes) const;

 private:
  bool hasBacklog() const { return !uncut_.empty() || waiting_ != 0 || !orphans_.empty(); }
  [[gnu::noinline]] void resume(Time now);
  void noteOpenRoutes();
  bool cut(Piece& rest, Time now);
  RouteMask routesThatReach(const Send& send) const;
  RouteMask routesFor(Send& send);
  [[gnu::noinline]] RouteMask findDetour(Send& send);
  RouteMask onDuty(const Send& send, RouteMask routes, uint32_t bytes, Time now);
  [[gnu::noinline]] RouteMask soloRoutes(const RailLoad& soloist, RouteMask routes) const;
  bool homeLags(const Send& send, Time now);
  void wishFor(RouteMask routes);
  std::optional<uint32_t> giveWhole(uint32_t route, Piece& rest, uint32_t bytes, Time now);
  [[gnu::noinline]] std::optional<uint32_t> giveShares(RouteMask routes, Piece& rest, uint32_t bytes, Time now);
  void give(uint32_t route, const Piece& piece, Time now);
  Bid bidOf(uint32_t route, Time now) const;
  void favourHome(std::span<Bid> bids, RouteMask routes) const;
  [[gnu::noinline]] void chargeFixedRate(uint32_t route, uint32_t bytes);

  const Established<SendLanes>& link_;
  const uint32_t maxSliceBytes_;
  const SlicingRules rules_;
  const Clock& clock_;
  Stager& stager_;
  std::vector<Outlet> outlets_;

  const RailLoad& homeRail_;
  const RouteMask home_;
  const RouteMask nearRelief_;
  const RouteMask farRelief_;
  const RouteMask spare_;
  const RouteMask lastResort_;
  const RouteMask staged_;
  RouteMask open_;
  RouteMask waiting_ = 0;
  RouteMask wishes_ = 0;
  bool stranded_ = false;
  bool usedLastResort_ = false;

  uint32_t unfinished_ = 0;
  std::deque<Piece> orphans_;
  std::array<double, kMaxRoutes> virtualWaits_{};  // with fixed rates: how far each route is ahead of its share
  Ring<Piece, kMaxMessages> uncut_;
};

}  // namespace braid
