#include "net/watchdog.h"

#include <algorithm>

namespace braid {
namespace {

using namespace std::chrono_literals;

// Every other tick. Time in which this process did not run is no evidence, so a step counts for little more.
constexpr Duration kPeriod = 15ms;
constexpr Duration kLongestStep = 40ms;

// A connection that only waits has nothing out whose loss would show.
constexpr Duration kHeartbeat = 400ms;

// When a pause ends, the routes don't all answer in the same instant.
constexpr Duration kLeastOutshone = 2 * kPeriod;

// In silences. A lane on a route that answers may be waiting for TCP's shortest timeout, or for its turn at the NIC.
constexpr double kLaneSilences = 5.0 / 3;
constexpr double kLastRouteSilences = 20.0 / 3;
// A completion tells only of a whole chain, and a NIC works on all its queues at once.
constexpr double kRouteQueues = 1.5;
constexpr double kLaneQueues = 4;

}  // namespace

void Watchdog::onProgress(Time now) {
  examinedAt_ = now;
  continuous_ = settled_ = false;
  longestStall_ = {};
}

void Watchdog::onStandstill(Time now, bool needsPeer) {
  const Duration elapsed = now - examinedAt_;
  if (elapsed < kPeriod) return;
  const Duration step = std::min(elapsed, kLongestStep);
  examinedAt_ = now;
  continuous_ &= elapsed < silence_ / 2;
  settled_ = true;
  longestStall_ = {};
  watches_.resize(std::bit_width(book_.all()));
  forEachBit(book_.open(), [&](uint32_t route) { examine(route, step, now); });
  continuous_ = true;

  forEachBit(book_.open(), [&](uint32_t route) {
    Watch& watch = watches_[route];
    if (watch.stall == Duration{}) watch.outshone = {};
    if (anotherAnswers(route, now)) watch.outshone += step;
    const bool curious = suspectsRoute() || (needsPeer && !book_.health(route).railIsUp());
    if (curious ? now < watch.pingedAt + silence_ / 3 : !needsPeer || now < watch.pingedAt + kHeartbeat) return;
    watch.pingedAt = now;
    book_[route].lanes.ping(route);
  });
}

void Watchdog::examine(uint32_t route, Duration step, Time now) {
  Watch& watch = watches_[route];
  const Pulses before = std::exchange(watch.pulses, book_[route].lanes.examine(route));
  for (size_t lane = 0; lane < before.size(); ++lane) {
    const Pulse& pulse = watch.pulses[lane];
    const bool moved = pulse.acknowledged != before[lane].acknowledged;
    // A flush is answered by this host's own NIC.
    if (moved && continuous_ && (lane != kSidePlace || has(book_.streams(), route))) book_.health(route).hear(now);
    watch.stalls[lane] = pulse.waiting && before[lane].waiting && !moved ? watch.stalls[lane] + step : Duration{};
    settled_ &= !pulse.waiting;
  }
  watch.stall = *std::max_element(watch.stalls.begin(), watch.stalls.end());
  longestStall_ = std::max(longestStall_, watch.stall);
}

// Lately, and since this one has stalled.
bool Watchdog::anotherAnswers(uint32_t route, Time now) const {
  const Time since = now - std::min(silence_, watches_[route].stall - kPeriod);
  bool answers = false;
  forEachBit(since < now ? book_.open() & ~bit(route) : 0,
             [&](uint32_t other) { answers |= book_.lastHeard(other) > since; });
  return answers;
}

std::optional<Watchdog::Verdict> Watchdog::judge(uint32_t route, Time now) const {
  const bool streams = has(book_.streams(), route);
  const Health& health = book_.health(route);
  const Duration stall = continuous_ ? watches_[route].stall : Duration{};
  if (!health.railIsUp()) {
    // Between ranks on one host, streams work without the link.
    bool certain = !streams || stall != Duration{};
    forEachBit(book_.open(), [&](uint32_t other) { certain |= book_.health(other).railIsUp(); });
    if (certain) return Verdict{Cause::kLinkDown, "this host's link is down"};
  }
  if (stall < silence_) return std::nullopt;

  const Meter::Pace pace = book_.pace(route);
  const bool routeAnswers = book_.lastHeard(route, pace) > now - silence_;
  const double silence = toSeconds(silence_) * health.patience(now);
  const double queue = streams ? 0 : toSeconds(pace.queue);
  double allowed = routeAnswers ? kLaneSilences * silence + kLaneQueues * queue : silence + kRouteQueues * queue;
  const bool hasAlternative = watches_[route].outshone >= kLeastOutshone && anotherAnswers(route, now);
  if (!hasAlternative && !health.isInOutage()) allowed = std::max(allowed, kLastRouteSilences * silence);
  if (toSeconds(stall) < allowed) return std::nullopt;
  const double milliseconds = toSeconds(stall) * 1e3;
  if (routeAnswers) return Verdict{Cause::kLane, text("a lane has been stuck for {:.0f} ms", milliseconds)};
  return Verdict{Cause::kSilence, text("nothing was acknowledged for {:.0f} ms", milliseconds)};
}

void Watchdog::forget(uint32_t route) {
  if (!watches_.empty()) watches_[route] = {};
}

}  // namespace braid
