#include "net/recovery/reconnector.h"

namespace braid {
namespace {

using namespace std::chrono_literals;

constexpr Duration kShortestBackoff = 10ms;
constexpr Duration kLongestBackoff = 2s;
constexpr Duration kLongestOptionalBackoff = 60s;
constexpr Duration kBackoffForgottenAfter = 5s;
// With the peer's threads at work, the main routes get this long to come back, or to register bounce buffers, before
// the fallback takes over.
constexpr Duration kLastChance = 400ms;
constexpr Duration kTimeForBounceBuffers = 2s;
constexpr Duration kFallbackLingers = 200ms;

// The first retry is at once.
void backOff(Backoff& backoff, Time now) {
  if (backoff.hasStarted()) backoff.lengthen(kShortestBackoff, kLongestBackoff);
  backoff.start(now);
}

// It is open, or likely to be soon.
bool isPromising(const Route& route) {
  return route.isOpen() || (route.state() == RouteState::kConnecting && !route.health().isDown());
}

}  // namespace

Reconnector::Reconnector(RouteTable& routes, Connection& connection, Log& log)
    : routes_(routes), connection_(connection), log_(log), attempts_(routes.size()) {
  forEachBit(routes.main(), [&](uint32_t route) {
    if (routes[route].health().isDown()) attempts_[route].verdict = Attempts::kConfirmed;
  });
}

Reconnector::~Reconnector() {
  if (onFallback_) --fallbackUsers();
}

RouteMask Reconnector::update(const Needs& needs, Time now) {
  const bool failover = connection_.terms.failover;
  unroutable_ = needs.scheduler.unroutable;
  if (needs.inDemand) {
    forEachBit(routes_.in(RouteState::kDown), [&](uint32_t route) {
      connect(route, attempts_[route].hasOpened || routes_[route].isEssential() || hasNoMainRoute(), now);
    });
    forEachBit(routes_.in(RouteState::kStandby)&needs.scheduler.relief, [&](uint32_t route) {
      if (!routes_[route].health().failedLately(now)) connect(route, /*vital=*/false, now);
    });
    if (failover || hasNoMainRoute()) keepSpare(hasNoMainRoute() || needs.suspicious, now);
    if (failover) keepCrossings(now);
    keepControlLane(now);
  }
  const RouteMask unneeded = controlLanesDetour() | (routes_.fallback() != 0 ? keepFallback(needs, now) : 0);
  return failover ? unneeded : 0;  // a receiver without it would take the end of the lanes for a fault
}

// Each attempt is a generation of its own, since one that fails here may have opened at the receiver.
bool Reconnector::connect(uint32_t index, bool vital, Time now) {
  Route& route = routes_[index];
  Attempts& attempts = attempts_[index];
  if (!vital && !optionalBackoff_.isOver(now)) return false;
  RouteHealth::Need need = RouteHealth::kHasOthers;
  if (hasNoMainRoute() || route.role == RouteRole::kFallback) need = RouteHealth::kHasNoOther;
  if (routes_.open() == 0 || unroutable_) need = RouteHealth::kStalled;
  if (!attempts.backoff.isOver(now) || !route.health().claimAttempt(need, now)) return false;
  if (!connection_.openLane({index, 0, route.generation + 1}, vital)) return false;
  ++route.generation;
  routes_.apply(index, RouteTrigger::kConnect);
  attempts.vital = vital;
  attempts.latestAt = now;
  return true;
}

// A connection should have two promising main routes.
void Reconnector::keepSpare(bool vital, Time now) {
  forEachBit(routes_.in(RouteState::kStandby)&routes_.main(), [&](uint32_t index) {
    const Route& route = routes_[index];
    if ((!vital && !route.keepWarm) || std::popcount(routes_.where(routes_.main(), isPromising)) >= 2) return;
    if (hasNoMainRoute() || (route.role != RouteRole::kCrossing && !route.health().failedLately(now)))
      connect(index, vital, now);
  });
}

// A near crossing route stands in for a primary one, where its rails would otherwise be idle at both ends.
void Reconnector::keepCrossings(Time now) {
  const RouteMask primary = routes_.withRole(RouteRole::kPrimary);
  if (routes_.where(primary, isPromising) == primary) return;
  forEachBit(routes_.in(RouteState::kStandby)&routes_.nearCrossings(), [&](uint32_t index) {
    const Route& crossing = routes_[index];
    const auto usesItsRails = [&](const Route& other) {
      return isPromising(other) &&
             (&other.shared->rail == &crossing.shared->rail || other.remoteRail.view() == crossing.remoteRail.view());
    };
    if (!crossing.health().failedLately(now) && routes_.where(routes_.main(), usesItsRails) == 0)
      connect(index, /*vital=*/false, now);
  });
}

void Reconnector::keepControlLane(Time now) {
  if (routes_.controlLane || openingControlLane_ || !controlLaneBackoff_.isOver(now)) return;
  const RouteMask hosts =
      routes_.where(routes_.open(), [](const Route& route) { return route.transport->traits.hasControlLane; });
  if (hosts == 0) return;
  const uint32_t route = routes_.nearest(std::countr_zero(hosts), hosts);
  openingControlLane_ = route;
  controlLaneWasLost_ = true;
  connection_.openLane({route, kControlLane, routes_[route].generation}, /*vital=*/true);
}

// A fault may have sent the control lane a long way round. It moves only with its route's lanes, so those are closed.
RouteMask Reconnector::controlLanesDetour() const {
  if (!controlLaneWasLost_ || !routes_.controlLane || routes_.fallback() != 0) return 0;
  const uint32_t route = *routes_.controlLane;
  return routes_.nearest(route, routes_.active()) != route ? bit(route) : 0;
}

void Reconnector::onOpened(const LaneId& id, Time now) {
  if (id.lane == kControlLane) {
    openingControlLane_.reset();
    controlLaneBackoff_ = {};
    return;
  }
  attempts_[id.route].hasOpened = true;
  if (std::exchange(attempts_[id.route].verdict, Attempts::kNone) == Attempts::kSuspected)
    routes_[id.route].health().onFalseAlarm(now);
}

void Reconnector::onClosed(uint32_t route, Cause cause, Time now) {
  Attempts& attempts = attempts_[route];
  if (openingControlLane_ == route) openingControlLane_.reset();
  if (now > attempts.latestAt + kBackoffForgottenAfter) attempts.backoff = {};
  if (cause == Cause::kAdministrative) return;
  attempts.verdict = cause == Cause::kLinkDown ? Attempts::kConfirmed : Attempts::kSuspected;
  backOff(attempts.backoff, now);
}

void Reconnector::onRefused(const LaneRefused& refusal, Time now) {
  if (refusal.id.lane == kControlLane) {
    openingControlLane_.reset();
    return backOff(controlLaneBackoff_, now);
  }
  Route& route = routes_[refusal.id.route];
  Attempts& attempts = attempts_[refusal.id.route];
  routes_.apply(refusal.id.route, route.onStandby ? RouteTrigger::kRelease : RouteTrigger::kFail);
  route.lastError = refusal.why;
  if (attempts.verdict == Attempts::kSuspected) attempts.verdict = Attempts::kNone;
  // The route may have come back for another connection since this probe was lost.
  if (refusal.blamesRoute && route.lastHeard() <= refusal.askedAt) {
    if (!route.health().hasWorked() && !route.health().isDown()) noteLeftOut(route, refusal.why);
    attempts.verdict = Attempts::kConfirmed;
    route.health().onFailure(refusal.why, now);
  } else if (attempts.vital) {
    backOff(attempts.backoff, now);
  } else {
    optionalBackoff_.lengthen(kLongestBackoff, kLongestOptionalBackoff);
    optionalBackoff_.start(now);
  }
}

// A host has many interfaces that lead nowhere, so this is a warning only for a route that somebody chose.
void Reconnector::noteLeftOut(const Route& route, const std::string& why) {
  log_.writeOnce(route.isEssential() ? Severity::kWarning : Severity::kInfo,
                 text("route {} is left out until it works: {}", route.health().label(), why));
}

// Silence may be a pause storm or a stopped peer, and the fallback would only be found to be no better, or to crawl.
bool Reconnector::needsFallback(const Needs& needs, Time now) const {
  const auto answeredFor = [&](Duration time) { return needs.peerAnsweredAt && now >= *needs.peerAnsweredAt + time; };
  if (!hasNoMainRoute()) return needs.scheduler.unroutable && answeredFor(kTimeForBounceBuffers);
  bool allConfirmed = true;
  forEachBit(routes_.main(), [&](uint32_t route) {
    allConfirmed &= attempts_[route].verdict == Attempts::kConfirmed || !routes_[route].health().railIsUp();
  });
  return allConfirmed || fallbackUsers() != 0 || answeredFor(kLastChance);
}

RouteMask Reconnector::keepFallback(const Needs& needs, Time now) {
  const RouteMask open = routes_.open() & routes_.fallback();
  if (open == 0 && needs.inDemand && needsFallback(needs, now)) {
    servesUnroutable_ = !hasNoMainRoute();
    forEachBit(routes_.in(RouteState::kStandby)&routes_.fallback(),
               [&](uint32_t route) { connect(route, /*vital=*/true, now); });
  }
  // Mere use is no need, since a message may take the fallback only because its CTS came that way, with no keys.
  if (hasNoMainRoute() || needs.scheduler.unroutable || (servesUnroutable_ && needs.scheduler.usedFallback)) {
    neededFallbackAt_ = now;
    if (open != 0) setOnFallback(true, now);
    return 0;
  }
  if (now < neededFallbackAt_ + kFallbackLingers) return 0;
  setOnFallback(false, now);
  return open;
}

// The first connection to come and the last to go speak for all.
void Reconnector::setOnFallback(bool onFallback, Time now) {
  if (std::exchange(onFallback_, onFallback) == onFallback) return;
  const IncidentPlace place{.peerHost = routes_[0].health().place().peerHost};
  if (onFallback && fallbackUsers()++ == 0) {
    log_.report(now, {Incident::kOnTcp, place,
                      text("no RDMA route to {} is left, so its traffic goes over TCP, which is MUCH SLOWER, until "
                           "one is repaired; BRAID_TRANSPORT=verbs makes the job fail instead. The routes: {}",
                           connection_.peer, routes_.describeFailures())});
  } else if (!onFallback && --fallbackUsers() == 0) {
    log_.report(now, {Incident::kOnRdma, place, text("traffic to {} is back on RDMA", connection_.peer)});
  }
}

}  // namespace braid
