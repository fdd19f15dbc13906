#include "net/tx/scheduler.h"

#include <algorithm>

#include "net/route/rate_report.h"

namespace braid {
namespace {

RouteMask preferring(RouteMask routes, RouteMask better) { return (routes & better) != 0 ? routes & better : routes; }

// The routes that may touch the message's memory at both ends.
RouteMask reachOf(const Send& send) {
  return (send.memory->keyed.load(std::memory_order_acquire) & send.cts.keyed) | send.memory->keyless;
}

}  // namespace

Scheduler::Scheduler(RouteTable& routes, Connection& connection, bool maySplit, const Clock& clock, Stager& stager,
                     telemetry::Tracer* tracer)
    : routes_(routes),
      events_(connection.events),
      maxSliceBytes_(routes[0].transport->traits.maxSliceBytes),
      rules_{maySplit, toSeconds(routes[0].transport->traits.sliceCost)},
      clock_(clock),
      stager_(stager),
      primaryRail_(routes[0].shared->rate.rail()),
      farOrSpare_(routes.withRole(RouteRole::kFarRelief) | (routes.spares() & ~routes.nearCrossings())),
      reserve_(farOrSpare_ | routes.spares() | routes.withRole(RouteRole::kRelief)),
      plainRoute_((routes.main() & ~reserve_) == bit(0) && !routes[0].fixedRate && !primaryRail_.link.dropsPackets &&
                          tracer == nullptr
                      ? bit(0)
                      : 0) {
  queues_.reserve(routes.size());
  for (uint32_t route = 0; route < routes.size(); ++route)
    queues_.emplace_back(route, routes[route], connection, unfinished_, tracer);
}

void Scheduler::add(Send& send) {
  ++unfinished_;
  send.routes = reachOf(send) & ~routes_.fallback() & ~(send.memory->bounced | send.cts.bounced);
  send.isPlain = (send.routes & routes_.active() & plainRoute_) != 0 && send.size <= maxSliceBytes_ &&
                 !send.awaitsSiblings && !backlogged_;
  if (!send.isPlain || !queues_[0].postUntimed(send)) plan(send);
}

[[gnu::flatten]] void Scheduler::plan(Send& send) {
  Slice whole{&send, 0, send.size};
  const Time now = clock_.now();
  // A small message may overtake those that wait for room, but not a replay that does.
  const bool isNext = replay_.empty() && (uncut_.empty() || send.size <= kMaxUnscheduledBytes);
  if (!isNext || !cut(whole, now)) uncut_.push(whole);
  backlogged_ = hasBacklog();
  if (backlogged_ && !send.awaitsSiblings) resume(now);
}

[[gnu::flatten]] void Scheduler::complete(Completions& completions) {
  LazyTime now(clock_);
  for (const Completion& completion : completions) {
    TxQueue& queue = queues_[completion.route];
    if (completion.kind == Completion::kDelivered) queue.onDelivered(completion.lane, completion.count, now);
    if (completion.kind == Completion::kCredit) queue.onGrant(completion.count, now.get());
  }
  completions.clear();
}

void Scheduler::resume(Time now) {
  demand.unroutable = false;
  while (!replay_.empty() && cut(replay_.front(), now)) replay_.pop_front();
  while (replay_.empty() && !uncut_.empty() && cut(uncut_.front(), now)) uncut_.pop();
  forEachBit(waiting_, [&](uint32_t route) {
    queues_[route].advance(now);
    if (!queues_[route].waits()) waiting_ &= ~bit(route);
  });
  backlogged_ = hasBacklog();
}

// The clock is read one poll ahead, so that a thread that loses its processor takes none of that time for a queue.
void Scheduler::look() {
  const bool hasPolled = pollsUntilLook_ == 0;
  if (hasPolled) pollsUntilLook_ = Params::kPollsPerLook;
  if (!busy() || (plainRoute_ != 0 && primaryRail_.rests() && queues_[0].measuredBytes() == 0)) return;
  const Time now = clock_.now();
  const Time since = std::exchange(lookedAt_, now);
  const bool canBorrow = (reserve_ & ~routes_.spares()) != 0;
  forEachBit(hasPolled ? routes_.active() : 0, [&](uint32_t route) {
    queues_[route].look(since, now);
    const RateEstimator& rate = routes_[route].shared->rate;
    if (canBorrow && routes_[route].role == RouteRole::kPrimary && rate.lags()) rate.rail().onLag();
  });
}

void Scheduler::tick(Time now) {
  demand.relief = 0;
  double slowest = std::numeric_limits<double>::infinity();
  double fastest = 0;
  forEachBit(routes_.active(), [&](uint32_t route) {
    const double measured = routes_[route].shared->rate.freshRate(now);
    slowest = std::min(slowest, routes_[route].fixedRate ? 0 : measured);
    fastest = std::max(fastest, measured);
    if (const auto level = queues_[route].checkLoss(now))
      routes_[route].transport->sendControl({ControlMessage::kLoss, route, 0, *level});
    // A spare may join unlike rails.
    if (const auto report = has(routes_.spares(), route) ? std::nullopt : queues_[route].rateToReport(now)) {
      const int sharers = routes_[route].shared->rate.rail().link.sharers;
      routes_[route].transport->sendControl(encodeRate(route, *report, sharers));
    }
  });
  routesAreAlike_ = slowest > Params::kSlowShare * fastest;
}

// A long message is planned a slice at a time, as room appears, so that its end goes by what its start has shown.
// Returns true once nothing is left of it.
bool Scheduler::cut(Slice& rest, Time now) {
  Send& send = static_cast<Send&>(*rest.message);
  do {
    const uint32_t bytes = std::min(rest.length, maxSliceBytes_);
    RouteMask routes = send.routes & routes_.active();
    if (routes == 0 && send.isWrite()) return giveUpWrite(rest);
    if (routes == 0 && (routes = findAlternateRoutes(send)) == 0) return false;
    routes = byRole(send, routes, bytes);
    // The control lane is on the nearest route.
    if (!isMeasured(bytes) && routes_.controlLane) routes = preferring(routes, bit(*routes_.controlLane));
    const std::optional<uint32_t> tail = !std::has_single_bit(routes) && isMeasured(bytes)
                                             ? giveStripes(routes, rest, bytes, now)
                                             : giveWhole(std::countr_zero(routes), rest, bytes, now);
    if (!tail) return false;
    if (!rules_.maySplit && !send.isWrite()) send.routes = bit(*tail) & ~routes_.fallback();
  } while (rest.length != 0);
  return true;
}

// Only routes that need a posted buffer are left. The write ends short, and its caller sends the bytes as a message.
bool Scheduler::giveUpWrite(const Slice& rest) {
  if (routes_.active() == 0) return false;
  Send& send = static_cast<Send&>(*rest.message);
  send.unwritten += rest.length;
  queues_[0].settle(send, rest.length);
  return true;
}

// Which routes are candidates.

// None of the message's usual routes is active. Both ends may have got keys for another since its CTS was read.
// Failing that, a bounce buffer on a far NIC beats the fallback.
RouteMask Scheduler::findAlternateRoutes(Send& send) {
  if (routes_.active() == 0 || (send.download != 0 && !stager_.finished(send.download))) return 0;
  for (Transport* transport : routes_.openTransports()) transport->updateCts(send.buffer, send.cts);
  const RouteMask bounced = send.memory->bounced;
  const RouteMask routes =
      preferring(preferring(reachOf(send) & routes_.active(), ~routes_.fallback()), ~(bounced | send.cts.bounced));
  demand.unroutable |= routes == 0;
  demand.usedFallback |= (routes & routes_.fallback()) != 0;
  if ((routes & bounced) != 0 && send.download == 0) {
    send.routes = 0;  // so that it cannot finish by another way while the copy reads it
    send.download = stager_.download(*send.memory, {send.data, send.size});
    return 0;
  }
  send.routes = routes & ~routes_.fallback();
  return routes;
}

// NCCL has shared the NICs out among the GPUs, so a connection keeps to its own while that delivers what it should.
RouteMask Scheduler::byRole(const Send& send, RouteMask routes, uint32_t bytes) {
  if (const RailLoad* sole = primaryRail_.soleRail.load(std::memory_order_acquire);
      sole != nullptr && isMeasured(bytes)) {
    if (const RouteMask alone = onSoleRail(*sole, routes & ~(farOrSpare_ | routes_.spares() | routes_.fallback())))
      return alone;
  }
  if (reserve_ == 0) return routes;
  if (primaryRail_.borrowing.load(std::memory_order_relaxed) && isMeasured(bytes) && primaryLags(send))
    return preferring(routes, ~routes_.spares());
  if ((routes_.withRole(RouteRole::kPrimary) & ~routes_.active()) == 0) return preferring(routes, ~reserve_);
  askFor(routes_.withRole(RouteRole::kRelief));
  return preferring(routes, ~farOrSpare_);
}

// The sole rail is the best over all peers, and may still crawl towards this one. Fixed shares stay as they are.
RouteMask Scheduler::onSoleRail(const RailLoad& sole, RouteMask routes) const {
  RouteMask alone = 0;
  double rateAlone = 0;
  double bestRate = 0;
  forEachBit(routes, [&](uint32_t route) {
    const RateEstimator& estimator = routes_[route].shared->rate;
    const double rate = estimator.rate();
    bestRate = std::max(bestRate, rate);
    if (&estimator.rail() != &sole || routes_[route].fixedRate) return;
    alone |= bit(route);
    rateAlone += rate;
  });
  return rateAlone >= Params::kSlowShare * bestRate ? alone : 0;
}

bool Scheduler::primaryLags(const Send& send) {
  bool lagging = false;
  forEachBit(routes_.withRole(RouteRole::kPrimary) & routes_.active(), [&](uint32_t route) {
    if (!routes_[route].shared->rate.lags()) return;
    lagging = true;
    if (queues_[route].measuredBytes() < Params::kChunkBytes) return;  // it lags for want of work
    askFor(routes_.withRole(RouteRole::kRelief) | (send.memory->onGpu ? 0 : routes_.withRole(RouteRole::kFarRelief)));
  });
  return lagging;
}

void Scheduler::askFor(RouteMask routes) {
  if ((routes & ~routes_.active() & ~demand.relief) == 0) return;
  demand.relief |= routes;
  events_.raise();
}

// Sharing bytes among the candidates. The next two return the route that takes the end of the bytes, unless it is full.

std::optional<uint32_t> Scheduler::giveWhole(uint32_t route, Slice& rest, uint32_t bytes, Time now) {
  if (!queues_[route].hasRoom()) return std::nullopt;
  give(route, rest.takeFront(bytes), now);
  return route;
}

std::optional<uint32_t> Scheduler::giveStripes(RouteMask routes, Slice& rest, uint32_t bytes, Time now) {
  std::array<RouteForecast, kMaxRoutes> forecasts;
  forEachBit(routes, [&](uint32_t route) { forecasts[route] = forecast(route, now); });
  favourPrimary(forecasts, routes);
  Stripes stripes;
  if (!stripe(bytes, std::span(forecasts).first(queues_.size()), rules_, stripes)) return std::nullopt;
  forEachBit(routes & ~bit(stripes.tail), [&](uint32_t route) {
    if (stripes.bytes[route] != 0) give(route, rest.takeFront(stripes.bytes[route]), now);
  });
  give(stripes.tail, rest.takeFront(stripes.bytes[stripes.tail]), now);
  return stripes.tail;
}

void Scheduler::give(uint32_t route, const Slice& slice, Time now) {
  if (routes_[route].fixedRate) chargeFixedRate(route, slice.length);
  queues_[route].add(slice, now);
  if (queues_[route].waits()) waiting_ |= bit(route);
}

RouteForecast Scheduler::forecast(uint32_t route, Time now) const {
  const TxQueue& queue = queues_[route];
  if (const auto fixedRate = routes_[route].fixedRate) return {*fixedRate, virtualWaits_[route], !queue.hasRoom()};
  RouteForecast forecast = routes_[route].shared->rate.forecast(now);
  // What waits in a TxQueue cannot change its route if that one slows down. And only our own slices can hold us up:
  // another connection may be waiting for a peer that waits for this one.
  forecast.full = !queue.hasRoom() || queue.waitingBytes() >= Params::kChunkBytes / 2 ||
                  (forecast.full && queue.measuredBytes() != 0);
  return forecast;
}

// A connection keeps to the route that NCCL chose while that delivers about as well as the others. One that spreads
// over the whole host finds every rail full of its own GPU's traffic, so it spares the near ones as it does the far.
void Scheduler::favourPrimary(std::span<RouteForecast> forecasts, RouteMask routes) const {
  const bool spreads = (routes & routes_.withRole(RouteRole::kFarRelief)) != 0;
  forEachBit(routes & ~bit(0), [&](uint32_t index) {
    const Route& route = routes_[index];
    if (route.fixedRate) return;
    const double cost = spreads && route.role != RouteRole::kPrimary ? Params::kFarCost : route.cost;
    forecasts[index].rate /= cost;
    forecasts[index].wait *= cost;
  });
}

// Only the differences between the waits matter.
void Scheduler::chargeFixedRate(uint32_t charged, uint32_t bytes) {
  const RouteMask routes = preferring(routes_.active() & ~routes_.fallback(), ~routes_.spares());
  if (!has(routes, charged)) return;
  virtualWaits_[charged] += bytes / *routes_[charged].fixedRate;
  double least = std::numeric_limits<double>::infinity();
  forEachBit(routes, [&](uint32_t route) { least = std::min(least, virtualWaits_[route]); });
  forEachBit(routes, [&](uint32_t route) { virtualWaits_[route] -= least; });
}

// Routes that fail and return.

void Scheduler::stop(uint32_t route) {
  waiting_ &= ~bit(route);
  queues_[route].stop(replay_, clock_.now());
  backlogged_ = hasBacklog();
  onActiveRoutesChanged();
}

uint32_t Scheduler::reconcile(uint32_t route, uint32_t lane, uint32_t arrived) {
  if (has(routes_.active(), route)) return 0;  // nothing was in doubt, and what is posted now is newer
  const size_t before = replay_.size();
  queues_[route].reconcile(lane, arrived, replay_);
  backlogged_ = hasBacklog();
  return replay_.size() - before;
}

void Scheduler::acknowledgeFilled(Sequence before) {
  for (uint32_t route = 0; route < queues_.size(); ++route) {
    if (!has(routes_.active(), route)) queues_[route].acknowledgeFilled(before);
  }
}

void Scheduler::onActiveRoutesChanged() {
  virtualWaits_ = {};
  everActive_ |= routes_.active();
  // A route that has never worked may lead nowhere, and is not missed.
  const RouteMask inOutage =
      routes_.where(routes_.main(), [](const Route& route) { return route.health().isInOutage(); });
  const RouteMask regular = (everActive_ | inOutage) & routes_.main() & ~reserve_;
  forEachBit(routes_.main(), [&](uint32_t route) { queues_[route].setDegraded((regular & ~routes_.active()) != 0); });
}

void Scheduler::abandon() {
  for (TxQueue& queue : queues_) queue.abandon(clock_.now());
}

// Credit that does not come is a symptom while anything is unacknowledged.
telemetry::Wait Scheduler::awaited() const {
  if (!busy()) return telemetry::Wait::kNothing;
  if (std::ranges::any_of(queues_, &TxQueue::hasInFlight)) return telemetry::Wait::kAcknowledgement;
  return waiting_ != 0 ? telemetry::Wait::kCredit : telemetry::Wait::kGpu;
}

void Scheduler::describe(std::span<telemetry::RouteRecord> records) const {
  double sum = 0;
  std::array<double, kMaxRoutes> weights{};
  for (uint32_t index = 0; index < records.size(); ++index) {
    const TxQueue& queue = queues_[index];
    const Route& route = routes_[index];
    telemetry::RouteRecord& record = records[index];
    const bool active = route.state() == RouteState::kActive;
    const bool carried = std::exchange(record.bytes, queue.deliveredBytes()) != queue.deliveredBytes();
    const bool inUse = carried || queue.hasInFlight() || route.role <= RouteRole::kSecondary;
    const double rate = route.shared->rate.rate();
    record.rate = static_cast<uint64_t>(rate);
    record.lanes = active ? queue.activeLanes() : 0;
    if (!active || !inUse || record.state == telemetry::RouteStatus::kDown) continue;
    record.state = telemetry::RouteStatus::kActive;
    sum += weights[index] = route.fixedRate.value_or(rate);
  }
  for (uint32_t index = 0; index < records.size(); ++index)
    records[index].weight = sum > 0 ? static_cast<float>(weights[index] / sum) : 0;
}

}  // namespace braid
