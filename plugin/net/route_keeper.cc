#include "net/route_keeper.h"

#include <algorithm>

namespace braid {
namespace {

using namespace std::chrono_literals;

constexpr Duration kShortestBackoff = 10ms;
constexpr Duration kLongestBackoff = 2s;
constexpr Duration kLongestOptionalBackoff = 60s;
constexpr Duration kBackoffForgottenAfter = 5s;

// With the peer's threads at work, RDMA gets this long to come back, or to register mirrors, before TCP takes over.
constexpr Duration kLastChance = 400ms;
constexpr Duration kTimeForMirrors = 2s;
constexpr Duration kLastResortLingers = 200ms;

// The first retry is at once.
void backOff(Backoff& backoff, Time now) {
  if (backoff.hasStarted()) backoff.lengthen(kShortestBackoff, kLongestBackoff);
  backoff.start(now);
}

}  // namespace

RouteKeeper::RouteKeeper(RouteBook& book, const Established<SendLanes>& link, const Surroundings& surroundings)
    : book_(book),
      link_(link),
      surroundings_(surroundings),
      wanted_(routesWhere(link.routes, [](const RouteUse& use) { return !use.onStandby; })),
      express_(link.expressRoute) {}

RouteKeeper::~RouteKeeper() {
  if (isRefugee_) --refuge().refugees;
}

RouteMask RouteKeeper::keep(const Needs& needs, Time now) {
  if (needs.inDemand) {
    forEachBit(closedOf(wanted_), [&](uint32_t route) { order(route, /*vital=*/true, now); });
    forEachBit(closedOf(needs.relief & ~wanted_), [&](uint32_t route) {
      if (!book_.health(route).isShunned(now)) order(route, /*vital=*/false, now);
    });
    if (surroundings_.faults.failover) keepSpare(isDesperate() || needs.suspicious, now);
    keepExpress(now);
  }
  return book_.lastResort() != 0 ? keepLastResort(needs, now) : 0;
}

// Each attempt is a generation of its own, since one that fails here may have opened at the receiver.
bool RouteKeeper::order(uint32_t route, bool vital, Time now) {
  const bool desperate = isDesperate() || has(book_.lastResort(), route);
  if (!vital && !optionalBackoff_.isOver(now)) return false;
  if (!backoffs_[route].isOver(now) || !book_.health(route).claimAttempt(desperate, now)) return false;
  Generation& generation = book_[route].generation;
  if (!link_.liaison->order({route, 0, generation + 1}, vital)) return false;
  ++generation;
  ordered_ |= bit(route);
  optional_ = vital ? optional_ & ~bit(route) : optional_ | bit(route);
  orderedAt_[route] = now;
  return true;
}

// Opening a queue pair takes a TCP stream, which may die with the same rail. So a second route is open beforehand.
void RouteKeeper::keepSpare(bool vital, Time now) {
  if (!vital && book_.isAllStreams()) return;
  int promising = std::popcount(book_.open() & book_.main());
  forEachBit(ordered_ & book_.main(), [&](uint32_t route) { promising += book_.health(route).isDown() ? 0 : 1; });
  forEachBit(closedOf(book_.main() & ~wanted_), [&](uint32_t route) {
    const Health& health = book_.health(route);
    if (promising >= 2 || (!isDesperate() && health.isShunned(now))) return;
    if (order(route, vital, now) && !health.isDown()) ++promising;
  });
}

void RouteKeeper::keepExpress(Time now) {
  const RouteMask streams = book_.open() & book_.streams();
  if (express_ || streams == 0 || !expressBackoff_.isOver(now)) return;
  express_ = std::countr_zero(streams);
  link_.liaison->order({*express_, kSidePlace, book_[*express_].generation}, /*vital=*/true);
}

void RouteKeeper::onExpress(uint32_t route) {
  express_ = route;
  expressBackoff_ = {};
}

void RouteKeeper::onOpened(uint32_t route, Time now) {
  if (has(guessed_, route)) book_.health(route).onWrongGuess(now);
  ordered_ &= ~bit(route);
  hopeless_ &= ~bit(route);
  guessed_ &= ~bit(route);
  wanted_ |= bit(route) & book_.main();
}

void RouteKeeper::onClosed(uint32_t route, Cause cause, Time now) {
  if (express_ == route) express_.reset();
  if (cause == Cause::kLinkDown) hopeless_ |= bit(route);
  if (cause == Cause::kSilence || cause == Cause::kLane) guessed_ |= bit(route);
  if (now > orderedAt_[route] + kBackoffForgottenAfter) backoffs_[route] = {};
  if (cause != Cause::kChoice) backOff(backoffs_[route], now);
}

void RouteKeeper::onRefusal(const Mailbox::Refusal& refusal, Time now) {
  const uint32_t route = refusal.place.route;
  if (refusal.place.lane == kSidePlace) {
    express_.reset();
    return backOff(expressBackoff_, now);
  }
  ordered_ &= ~bit(route);
  guessed_ &= ~bit(route);
  book_[route].lastError = refusal.why;
  // The route may have come back for another connection since this probe was lost.
  if (refusal.blamesRoute && book_.lastHeard(route) <= orderedAt_[route]) {
    hopeless_ |= bit(route);
    book_.health(route).onFailure(refusal.why, now);
  } else if (has(optional_, route)) {
    optionalBackoff_.lengthen(kLongestBackoff, kLongestOptionalBackoff);
    optionalBackoff_.start(now);
  } else {
    backOff(backoffs_[route], now);
  }
}

// Silence may be a pause storm or a stopped peer, and TCP would only be found to be no better or to crawl.
bool RouteKeeper::givesUpOnRdma(const Needs& needs, Time now) const {
  const auto answeredFor = [&](Duration time) { return needs.peerAnsweredAt && now >= *needs.peerAnsweredAt + time; };
  if (!isDesperate()) return needs.stranded && answeredFor(kTimeForMirrors);
  bool allHopeless = true;
  forEachBit(book_.main() & ~hopeless_, [&](uint32_t route) { allHopeless &= !book_.health(route).railIsUp(); });
  return allHopeless || refuge().refugees != 0 || answeredFor(kLastChance);
}

RouteMask RouteKeeper::keepLastResort(const Needs& needs, Time now) {
  const RouteMask open = book_.open() & book_.lastResort();
  if (open == 0 && needs.inDemand && givesUpOnRdma(needs, now)) {
    servesStranded_ = !isDesperate();
    forEachBit(closedOf(book_.lastResort()), [&](uint32_t route) { order(route, /*vital=*/true, now); });
  }
  // Mere use is no need: TCP's adverts may come ahead of those with keys for as long as it is open.
  if (isDesperate() || needs.stranded || (servesStranded_ && needs.usesLastResort)) {
    neededLastResortAt_ = now;
    if (open != 0) setRefugee(true, now);
    return 0;
  }
  if (now < neededLastResortAt_ + kLastResortLingers) return 0;
  setRefugee(false, now);
  return open;
}

// The first connection to come and the last to go speak for all.
void RouteKeeper::setRefugee(bool isRefugee, Time now) {
  if (std::exchange(isRefugee_, isRefugee) == isRefugee) return;
  if (isRefugee && refuge().refugees++ == 0) {
    surroundings_.log.warnSparingly(
        now, text("no RDMA route to {} is left, so its traffic goes over TCP, which is MUCH SLOWER, until one is "
                  "repaired; BRAID_TRANSPORT=verbs makes the job fail instead. The routes: {}",
                  link_.peer, book_.describeFailures()));
  } else if (!isRefugee && --refuge().refugees == 0) {
    surroundings_.log.warnSparingly(now, text("traffic to {} is back on RDMA", link_.peer));
  }
}

}  // namespace braid
