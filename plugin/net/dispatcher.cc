#include "net/dispatcher.h"

#include <algorithm>
#include <bit>

namespace braid {
namespace {

// A route with less than this ahead of it could run dry while a chain waits.
constexpr double kBusySeconds = 50e-6;

constexpr double kClearlyFaster = 1.3;
constexpr uint32_t kMostFollowers = 32;

// Smaller slices would show the meter only the route's latency.
bool isMetered(uint32_t length) { return length >= kMinSliceBytes; }

}  // namespace

Dispatcher::Dispatcher(SendLanes& lanes, const LaneTraits& traits, const std::vector<RouteUse>& routes, bool maySplit,
                       const Clock& clock)
    : lanes_(lanes), traits_(traits), rules_{maySplit, toSeconds(traits.sliceCost)}, clock_(clock) {
  routes_.reserve(routes.size());
  for (const RouteUse& use : routes) routes_.push_back({.use = use, .lanes = std::vector<Lane>(use.lanes)});
}

void Dispatcher::add(Send& send) {
  ++unfinished_;
  uncut_.push(&send);
  resume();
}

void Dispatcher::resume() {
  const Time now = clock_.now();
  while (!uncut_.empty() && cut(*uncut_.front(), now)) uncut_.pop();
  for (RouteMask held = heldRoutes_; held != 0; held &= held - 1) {
    const auto index = static_cast<uint32_t>(std::countr_zero(held));
    if (!shouldHold(routes_[index], now)) post(index);
  }
}

// A long message is planned a piece at a time, as room appears, so that its end goes by what its start has shown.
bool Dispatcher::cut(Send& send, Time now) {
  while (!send.allCut) {
    Shares shares;
    if (!plan(send, std::min(send.size - send.cutBytes, traits_.maxSliceBytes), now, shares)) return false;
    for (uint32_t index = 0; index < routes_.size(); ++index) {
      if (index != shares.main && shares.bytes[index] != 0) addSlice(index, send, shares.bytes[index], now);
    }
    addSlice(shares.main, send, shares.bytes[shares.main], now);
    if (!rules_.maySplit) send.routes = 1U << shares.main;
  }
  return true;
}

bool Dispatcher::plan(const Send& send, uint32_t bytes, Time now, Shares& shares) {
  if (std::has_single_bit(send.routes) || !isMetered(bytes)) {
    shares.main = std::countr_zero(send.routes);
    shares.bytes[shares.main] = bytes;
    if (!routes_[shares.main].hasRoom()) return false;
  } else {
    std::array<Bid, kMaxRoutes> bids;
    for (size_t index = 0; index < routes_.size(); ++index) {
      if ((send.routes >> index & 1) != 0) bids[index] = bidOf(routes_[index], now);
    }
    favourHome(bids);
    if (!share(bytes, std::span(bids).first(routes_.size()), rules_, shares)) return false;
  }
  if (routes_.front().use.fixedRate) chargeFixedRates(shares);
  return true;
}

Bid Dispatcher::bidOf(const Route& route, Time now) const {
  if (route.use.fixedRate) return {*route.use.fixedRate, route.virtualWait, !route.hasRoom()};
  const Meter::Reading reading = route.use.meter->read(now);
  // Only our own slices can hold us up: another connection may be waiting for a peer that waits for this one.
  return {.rate = reading.rate,
          .wait = reading.wait,
          .full = !route.hasRoom() || (reading.full && route.meteredBytes != 0),
          .wantsProbe = reading.stale};
}

// A connection stays at home while that delivers about as well as the others. On a slower home that would only make
// it lag behind its siblings, and NCCL waits for the last of them.
void Dispatcher::favourHome(std::span<Bid> bids) const {
  for (size_t index = 1; index < routes_.size(); ++index) {
    const RouteUse& use = routes_[index].use;
    if (use.fixedRate || bids[index].rate > kClearlyFaster * bids.front().rate) continue;
    bids[index].rate /= use.handicap;
    bids[index].wait *= use.handicap;
  }
}

// Only the differences between the waits matter.
void Dispatcher::chargeFixedRates(const Shares& shares) {
  for (size_t index = 0; index < routes_.size(); ++index) {
    routes_[index].virtualWait += shares.bytes[index] / *routes_[index].use.fixedRate;
  }
  double least = routes_.front().virtualWait;
  for (const Route& route : routes_) least = std::min(least, route.virtualWait);
  for (Route& route : routes_) route.virtualWait -= least;
}

void Dispatcher::addSlice(uint32_t index, Send& send, uint32_t length, Time now) {
  Route& route = routes_[index];
  const bool mayHold = traits_.batch > 1 && route.posted != 0 && isMetered(length);
  const double wait = mayHold ? route.use.meter->read(now).wait : 0;
  const bool queued = wait >= kBusySeconds;
  if (route.heldCount == 0 || !queued) route.holdUntil = queued ? now + fromSeconds(wait / 2) : now;

  const uint32_t offset = send.cutBytes;
  send.cutBytes += length;
  send.allCut = send.cutBytes == send.size;
  ++send.slices;
  ++send.undelivered;
  route.heldSends[route.heldCount] = &send;
  route.held[route.heldCount++] = {.source = send.data + offset,
                                   .target = send.advert.address + offset,
                                   .localKey = send.memory->localKeys[index],
                                   .remoteKey = send.advert.keys[index],
                                   .buffer = send.buffer,
                                   .offset = offset,
                                   .length = length,
                                   .total = send.allCut ? send.slices : 0,
                                   .queued = queued};
  heldRoutes_ |= 1U << index;
  if (isMetered(length)) {
    route.use.meter->queue(length, now);
    route.meteredBytes += length;
  }
  if (!shouldHold(route, now)) post(index);
}

// A chain grows no longer than what is in flight, so a window settles into two chains that take turns on the wire.
bool Dispatcher::shouldHold(const Route& route, Time now) const {
  return route.heldCount < std::min(traits_.batch, route.posted) && now < route.holdUntil;
}

// The emptiest lane, and among equals the next in turn. But two slices that share the wire finish together, and with
// no third behind them the wire then idles. So a second slice usually follows the first.
uint32_t Dispatcher::chooseLane(Route& route) const {
  const bool follows = traits_.lanesShareWire && route.posted == 1 && route.heldCount == 1 &&
                       !route.lanes[route.lastLane].flights.empty() && ++route.followers % kMostFollowers != 0;
  if (follows) return route.lastLane;
  const auto count = static_cast<uint32_t>(route.lanes.size());
  uint32_t emptiest = (route.lastLane + 1) % count;
  for (uint32_t lane = 0; lane < count; ++lane) {
    if (route.lanes[lane].bytes < route.lanes[emptiest].bytes) emptiest = lane;
  }
  return route.lastLane = emptiest;
}

void Dispatcher::post(uint32_t index) {
  Route& route = routes_[index];
  const uint32_t lane = chooseLane(route);
  const auto chain = std::span(route.held).first(std::exchange(route.heldCount, 0));
  for (size_t i = 0; i < chain.size(); ++i) {
    route.lanes[lane].flights.push({route.heldSends[i], chain[i].length});
    route.lanes[lane].bytes += chain[i].length;
  }
  route.posted += chain.size();
  heldRoutes_ &= ~(1U << index);
  lanes_.post(index, lane, chain);
}

void Dispatcher::onDelivered(uint32_t index, uint32_t laneIndex, uint32_t slices) {
  Route& route = routes_[index];
  Lane& lane = route.lanes[laneIndex];
  uint64_t bytes = 0;
  uint64_t metered = 0;
  for (uint32_t i = 0; i < slices; ++i) {
    const auto [send, length] = lane.flights.pop();
    bytes += length;
    if (isMetered(length)) metered += length;
    if (--send->undelivered == 0 && send->allCut) {
      send->done = true;
      send->memory = nullptr;
      --unfinished_;
    }
  }
  lane.bytes -= bytes;
  route.posted -= slices;
  route.meteredBytes -= metered;
  if (metered != 0) route.use.meter->deliver(metered, clock_.now());
  route.use.bytes->sent.fetch_add(bytes, std::memory_order_relaxed);
}

void Dispatcher::abandon() {
  for (Route& route : routes_) route.use.meter->withdraw(std::exchange(route.meteredBytes, 0));
}

}  // namespace braid
