#include "net/dispatcher.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace braid {
namespace {

constexpr double kClearlyFaster = 1.3;
constexpr double kSpreadingHandicap = 2.7;

// What waits in an outlet cannot change its route if that one slows down.
constexpr uint64_t kMostBoundAhead = 64 << 10;

// With less than this waiting, a route lags for want of work.
constexpr uint64_t kBackloggedBytes = 128 << 10;

}  // namespace

Dispatcher::Dispatcher(SendLanes& lanes, LaneSupply* supply, const LaneTraits& traits,
                       const std::vector<RouteUse>& routes, bool maySplit, const Clock& clock)
    : maxSliceBytes_(traits.maxSliceBytes), rules_{maySplit, toSeconds(traits.sliceCost)}, clock_(clock) {
  outlets_.reserve(routes.size());
  for (uint32_t route = 0; route < routes.size(); ++route) {
    outlets_.emplace_back(lanes, supply, traits, route, routes[route]);
    if (routes[route].lanes != 0) open_ |= 1U << route;
    if (routes[route].duty == Duty::kHome) home_ |= 1U << route;
    if (routes[route].duty >= Duty::kRelief) relief_ |= 1U << route;
    if (routes[route].duty == Duty::kFarRelief) far_ |= 1U << route;
  }
}

void Dispatcher::add(Send& send) {
  ++unfinished_;
  const bool overtakes = !uncut_.empty() && send.size <= kMaxFreeBytes && cut(send, clock_.now());
  if (!overtakes) uncut_.push(&send);
  resume();
}

void Dispatcher::onLane(uint32_t route, uint32_t lane, bool open) {
  outlets_[route].onLane(lane, open, clock_.now());
  if (outlets_[route].isOpen()) open_ |= 1U << route;
}

void Dispatcher::resume() {
  const Time now = clock_.now();
  while (!uncut_.empty() && cut(*uncut_.front(), now)) uncut_.pop();
  forEachRoute(waiting_, [&](uint32_t route) {
    outlets_[route].advance(now);
    if (!outlets_[route].waits()) waiting_ &= ~(1U << route);
  });
}

// A long message is planned a piece at a time, as room appears, so that its end goes by what its start has shown.
bool Dispatcher::cut(Send& send, Time now) {
  const auto give = [&](uint32_t route, uint32_t length) {
    outlets_[route].add(send, length, now);
    if (outlets_[route].waits()) waiting_ |= 1U << route;
  };
  do {
    Shares shares;
    if (!plan(send, std::min(send.size - send.cutBytes, maxSliceBytes_), now, shares)) return false;
    for (uint32_t route = 0; route < outlets_.size(); ++route) {
      if (route != shares.main && shares.bytes[route] != 0) give(route, shares.bytes[route]);
    }
    give(shares.main, shares.bytes[shares.main]);
    if (!rules_.maySplit) send.routes = 1U << shares.main;
  } while (send.cutBytes != send.size);
  return true;
}

bool Dispatcher::plan(const Send& send, uint32_t bytes, Time now, Shares& shares) {
  RouteMask routes = send.routes;
  if (relief_ != 0 && (routes & ~relief_) != 0 && isMetered(bytes) && !callsForRelief(send, now)) routes &= ~relief_;
  if (std::has_single_bit(routes) || !isMetered(bytes)) {
    shares.main = std::countr_zero(routes);
    shares.bytes[shares.main] = bytes;
    if (!outlets_[shares.main].hasRoom()) return false;
  } else {
    std::array<Bid, kMaxRoutes> bids;
    forEachRoute(routes, [&](uint32_t route) { bids[route] = bidOf(route, now); });
    favourHome(bids, routes);
    if (!share(bytes, std::span(bids).first(outlets_.size()), rules_, shares)) return false;
  }
  if (outlets_.front().use().fixedRate) chargeFixedRates(shares);
  return true;
}

// NCCL has shared the NICs out among the GPUs, so a connection stays at home while that delivers what it should. If
// not, it also has its routes on standby opened.
bool Dispatcher::callsForRelief(const Send& send, Time now) {
  bool lagging = false;
  bool backlogged = false;
  forEachRoute(home_, [&](uint32_t route) {
    if (!outlets_[route].use().meter->read(now).lagging) return;
    lagging = true;
    backlogged |= outlets_[route].meteredBytes() >= kBackloggedBytes;
  });
  if (!backlogged) return lagging;
  forEachRoute(relief_ & ~open_ & ~(send.memory->onGpu ? far_ : 0), [&](uint32_t route) { outlets_[route].open(now); });
  return true;
}

Bid Dispatcher::bidOf(uint32_t route, Time now) const {
  const Outlet& outlet = outlets_[route];
  if (outlet.use().fixedRate) return {*outlet.use().fixedRate, virtualWaits_[route], !outlet.hasRoom()};
  const Meter::Reading reading = outlet.use().meter->read(now);
  // Only our own slices can hold us up: another connection may be waiting for a peer that waits for this one.
  return {.rate = reading.rate,
          .wait = reading.wait,
          .full = !outlet.hasRoom() || outlet.backlogBytes() >= kMostBoundAhead ||
                  (reading.full && outlet.meteredBytes() != 0),
          .wantsProbe = reading.stale};
}

// A connection stays at home while that delivers about as well as the others. On a slower home that would only make
// it lag behind its siblings, and NCCL waits for the last of them. But a connection that spreads over the whole host
// finds every rail full of its own GPU's traffic, so it spares them all alike.
void Dispatcher::favourHome(std::span<Bid> bids, RouteMask routes) const {
  const bool spreads = (routes & far_) != 0;
  forEachRoute(routes & ~1U, [&](uint32_t route) {
    const RouteUse& use = outlets_[route].use();
    if (use.fixedRate || (!spreads && bids[route].rate > kClearlyFaster * bids.front().rate)) return;
    const double handicap = spreads && use.duty != Duty::kHome ? kSpreadingHandicap : use.handicap;
    bids[route].rate /= handicap;
    bids[route].wait *= handicap;
  });
}

// Only the differences between the waits matter.
void Dispatcher::chargeFixedRates(const Shares& shares) {
  double least = std::numeric_limits<double>::infinity();
  forEachRoute(open_, [&](uint32_t route) {
    virtualWaits_[route] += shares.bytes[route] / *outlets_[route].use().fixedRate;
    least = std::min(least, virtualWaits_[route]);
  });
  forEachRoute(open_, [&](uint32_t route) { virtualWaits_[route] -= least; });
}

void Dispatcher::abandon() {
  for (Outlet& outlet : outlets_) outlet.abandon();
}

}  // namespace braid
