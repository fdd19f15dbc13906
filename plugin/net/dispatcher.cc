#include "net/dispatcher.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace braid {
namespace {

constexpr double kClearlyFaster = 1.3;
constexpr double kSpreadingHandicap = 2.7;
constexpr double kSoloistsLeastShare = 0.5;  // of the fastest route's rate

// What waits in an outlet cannot change its route if that one slows down.
constexpr uint64_t kMostBoundAhead = 64 << 10;

// With less than this waiting, a route lags for want of work.
constexpr uint64_t kBackloggedBytes = 128 << 10;

RouteMask withDuty(const Established<SendLanes>& link, Duty duty) {
  return routesWhere(link.routes, [&](const RouteUse& use) { return use.duty == duty; });
}

RouteMask preferring(RouteMask routes, RouteMask better) { return (routes & better) != 0 ? routes & better : routes; }

}  // namespace

Dispatcher::Dispatcher(const Established<SendLanes>& link, const Surroundings& surroundings, Stager& stager,
                       watch::Journal* journal)
    : link_(link),
      maxSliceBytes_(link.main.traits.maxSliceBytes),
      rules_{surroundings.maySplit, toSeconds(link.main.traits.sliceCost)},
      clock_(surroundings.clock),
      stager_(stager),
      homeRail_(link.routes.front().meter->rail()),
      home_(withDuty(link, Duty::kHome)),
      nearRelief_(withDuty(link, Duty::kRelief)),
      farRelief_(withDuty(link, Duty::kFarRelief)),
      spare_(withDuty(link, Duty::kSpare)),
      lastResort_(withDuty(link, Duty::kLastResort)),
      staged_(routesWhere(link.routes, std::mem_fn(&RouteUse::staged))),
      open_(routesWhere(link.routes, [](const RouteUse& use) { return use.lanes != 0; })) {
  outlets_.reserve(link.routes.size());
  for (uint32_t route = 0; route < link.routes.size(); ++route) {
    outlets_.emplace_back(link.of(route), *link.liaison, route, link.routes[route], journal);
  }
}

void Dispatcher::add(Send& send) {
  ++unfinished_;
  send.routes = routesThatReach(send) & ~lastResort_ & ~(send.memory->onGpu ? staged_ : 0);
  Piece whole{&send, 0, send.size};
  const Time now = clock_.now();
  const bool isNext = uncut_.empty() ? orphans_.empty() : send.size <= kMaxFreeBytes;  // a small one may overtake
  if (!isNext || !cut(whole, now)) uncut_.push(whole);
  if (hasBacklog()) resume(now);
}

void Dispatcher::resume(Time now) {
  stranded_ = false;
  while (!orphans_.empty() && cut(orphans_.front(), now)) orphans_.pop_front();
  while (orphans_.empty() && !uncut_.empty() && cut(uncut_.front(), now)) uncut_.pop();
  forEachBit(waiting_, [&](uint32_t route) {
    outlets_[route].advance(now);
    if (!outlets_[route].waits()) waiting_ &= ~bit(route);
  });
}

void Dispatcher::tend() {
  wishes_ = 0;
  forEachBit(open_, [&](uint32_t route) { outlets_[route].tend(clock_.now()); });
}

// A long message is planned a piece at a time, as room appears, so that its end goes by what its start has shown.
bool Dispatcher::cut(Piece& rest, Time now) {
  Send& send = *rest.send;
  do {
    const uint32_t bytes = std::min(rest.length, maxSliceBytes_);
    const RouteMask usable = routesFor(send);
    if (usable == 0) return false;
    const RouteMask routes = onDuty(send, usable, bytes, now);
    const bool hasChoice = (routes & (routes - 1)) != 0 && isMetered(bytes);
    const std::optional<uint32_t> main =
        hasChoice ? giveShares(routes, rest, bytes, now) : giveWhole(std::countr_zero(routes), rest, bytes, now);
    if (!main) return false;
    if (!rules_.maySplit) send.routes = bit(*main) & ~lastResort_;
  } while (rest.length != 0);
  return true;
}

// These two return the route that takes the end of the bytes, unless it is full.
std::optional<uint32_t> Dispatcher::giveWhole(uint32_t route, Piece& rest, uint32_t bytes, Time now) {
  if (!outlets_[route].hasRoom()) return std::nullopt;
  give(route, rest.takeFront(bytes), now);
  return route;
}

std::optional<uint32_t> Dispatcher::giveShares(RouteMask routes, Piece& rest, uint32_t bytes, Time now) {
  std::array<Bid, kMaxRoutes> bids;
  forEachBit(routes, [&](uint32_t route) { bids[route] = bidOf(route, now); });
  favourHome(bids, routes);
  Shares shares;
  if (!share(bytes, std::span(bids).first(outlets_.size()), rules_, shares)) return std::nullopt;
  forEachBit(routes & ~bit(shares.main), [&](uint32_t route) {
    if (shares.bytes[route] != 0) give(route, rest.takeFront(shares.bytes[route]), now);
  });
  give(shares.main, rest.takeFront(shares.bytes[shares.main]), now);
  return shares.main;
}

void Dispatcher::give(uint32_t route, const Piece& piece, Time now) {
  Outlet& outlet = outlets_[route];
  if (outlet.use().fixedRate) chargeFixedRate(route, piece.length);
  outlet.add(piece, now);
  if (outlet.waits()) waiting_ |= bit(route);
}

RouteMask Dispatcher::routesThatReach(const Send& send) const {
  if (send.size == 0 || link_.main.traits.streams) return kAllRoutes;
  return (send.memory->routes.load(std::memory_order_acquire) & send.advert.routes) | lastResort_;
}

RouteMask Dispatcher::routesFor(Send& send) {
  const RouteMask routes = send.routes & open_;
  return routes != 0 ? routes : findDetour(send);
}

// Both ends may have got keys since the advert was read. Failing that, a far NIC beats TCP.
RouteMask Dispatcher::findDetour(Send& send) {
  if (open_ == 0 || (send.download != 0 && !stager_.finished(send.download))) return 0;
  link_.main.lanes->updateAdvert(send.buffer, send.advert);
  const RouteMask indirect = send.memory->onGpu ? staged_ : 0;
  const RouteMask routes = preferring(preferring(routesThatReach(send) & open_, ~lastResort_), ~indirect);
  stranded_ |= routes == 0;
  usedLastResort_ |= (routes & lastResort_) != 0;
  if ((routes & indirect) != 0 && send.download == 0) {
    send.routes = 0;  // so that it cannot finish by another way while the copy reads it
    send.download = stager_.download(*send.memory, {send.data, send.size});
    return 0;
  }
  send.routes = routes & ~lastResort_;
  return routes;
}

// NCCL has shared the NICs out among the GPUs, so a connection stays at home while that delivers what it should.
RouteMask Dispatcher::onDuty(const Send& send, RouteMask routes, uint32_t bytes, Time now) {
  const RouteMask distant = farRelief_ | spare_;
  if (const RailLoad* soloist = homeRail_.soloist(); soloist != nullptr && isMetered(bytes)) {
    if (const RouteMask alone = soloRoutes(*soloist, routes & ~(distant | lastResort_))) return alone;
  }
  if ((nearRelief_ | distant) == 0) return routes;
  if (isMetered(bytes) && homeLags(send, now)) return preferring(routes, ~spare_);
  if ((home_ & ~open_) == 0) return preferring(routes, ~(nearRelief_ | distant));
  wishFor(nearRelief_);
  return preferring(routes, ~distant);
}

// The soloist is the best rail over all peers, and may still crawl towards this one. Fixed shares stay as they are.
RouteMask Dispatcher::soloRoutes(const RailLoad& soloist, RouteMask routes) const {
  RouteMask alone = 0;
  double rateAlone = 0;
  double bestRate = 0;
  forEachBit(routes, [&](uint32_t route) {
    const RouteUse& use = outlets_[route].use();
    const double rate = use.meter->rate();
    bestRate = std::max(bestRate, rate);
    if (&use.meter->rail() != &soloist || use.fixedRate) return;
    alone |= bit(route);
    rateAlone += rate;
  });
  return rateAlone >= kSoloistsLeastShare * bestRate ? alone : 0;
}

bool Dispatcher::homeLags(const Send& send, Time now) {
  bool lagging = false;
  forEachBit(home_ & open_, [&](uint32_t route) {
    if (!outlets_[route].use().meter->lags(now)) return;
    lagging = true;
    if (outlets_[route].meteredBytes() >= kBackloggedBytes)
      wishFor(nearRelief_ | (send.memory->onGpu ? 0 : farRelief_));
  });
  return lagging;
}

void Dispatcher::wishFor(RouteMask routes) {
  if ((routes & ~open_ & ~wishes_) == 0) return;
  wishes_ |= routes;
  link_.mailbox->raise();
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
  const bool spreads = (routes & farRelief_) != 0;
  forEachBit(routes & ~1U, [&](uint32_t route) {
    const RouteUse& use = outlets_[route].use();
    if (use.fixedRate || (!spreads && bids[route].rate > kClearlyFaster * bids.front().rate)) return;
    const double handicap = spreads && use.duty != Duty::kHome ? kSpreadingHandicap : use.handicap;
    bids[route].rate /= handicap;
    bids[route].wait *= handicap;
  });
}

// Only the differences between the waits matter.
void Dispatcher::chargeFixedRate(uint32_t charged, uint32_t bytes) {
  const RouteMask routes = open_ & ~spare_ & ~lastResort_;
  if (!has(routes, charged)) return;
  virtualWaits_[charged] += bytes / *outlets_[charged].use().fixedRate;
  double least = std::numeric_limits<double>::infinity();
  forEachBit(routes, [&](uint32_t route) { least = std::min(least, virtualWaits_[route]); });
  forEachBit(routes, [&](uint32_t route) { virtualWaits_[route] -= least; });
}

void Dispatcher::close(uint32_t route) {
  open_ &= ~bit(route);
  waiting_ &= ~bit(route);
  outlets_[route].close(orphans_);
  noteOpenRoutes();
}

uint32_t Dispatcher::settle(uint32_t route, uint32_t lane, uint32_t arrived) {
  if (has(open_, route)) return 0;  // nothing was in doubt
  const size_t before = orphans_.size();
  unfinished_ -= outlets_[route].settle(lane, arrived, orphans_);
  return orphans_.size() - before;
}

void Dispatcher::settleFilled(Sequence before) {
  for (uint32_t route = 0; route < outlets_.size(); ++route) {
    if (!has(open_, route)) unfinished_ -= outlets_[route].settleFilled(before);
  }
}

void Dispatcher::open(uint32_t route, Generation generation) {
  open_ |= bit(route);
  outlets_[route].open(generation);
  noteOpenRoutes();
}

void Dispatcher::noteOpenRoutes() {
  virtualWaits_ = {};
  const RouteMask regular = home_ | withDuty(link_, Duty::kAlways);
  for (Outlet& outlet : outlets_) outlet.setShorthanded((regular & ~open_) != 0 && link_.main.traits.streams);
}

// Credit that does not come is a symptom while anything is unacknowledged.
watch::Wait Dispatcher::awaited() const {
  if (!busy()) return watch::Wait::kNothing;
  if (std::any_of(outlets_.begin(), outlets_.end(), std::mem_fn(&Outlet::hasFlights)))
    return watch::Wait::kAcknowledgement;
  return waiting_ != 0 ? watch::Wait::kCredit : watch::Wait::kGpu;
}

void Dispatcher::describe(std::span<watch::RouteRecord> routes) const {
  double sum = 0;
  std::array<double, kMaxRoutes> weights{};
  for (uint32_t route = 0; route < routes.size(); ++route) {
    const Outlet& outlet = outlets_[route];
    const RouteUse& use = outlet.use();
    watch::RouteRecord& record = routes[route];
    const bool carried = std::exchange(record.bytes, outlet.deliveredBytes()) != outlet.deliveredBytes();
    const bool onDuty = carried || outlet.hasFlights() || use.duty == Duty::kHome || use.duty == Duty::kAlways;
    const double rate = use.meter->rate();
    record.rate = static_cast<uint64_t>(rate);
    record.lanes = has(open_, route) ? outlet.lanes() : 0;
    if (!has(open_, route) || !onDuty || record.state == watch::RouteState::kDown) continue;
    record.state = watch::RouteState::kActive;
    sum += weights[route] = use.fixedRate.value_or(rate);
  }
  for (uint32_t route = 0; route < routes.size(); ++route)
    routes[route].weight = sum > 0 ? static_cast<float>(weights[route] / sum) : 0;
}

void Dispatcher::abandon() {
  for (Outlet& outlet : outlets_) outlet.abandon();
}

}  // namespace braid
