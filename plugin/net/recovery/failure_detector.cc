#include "net/recovery/failure_detector.h"

#include <algorithm>

namespace braid {
namespace {

using namespace std::chrono_literals;

// It looks at every other tick. Time in which this process did not run is no evidence, so a step counts for little
// more.
constexpr Duration kPeriod = 15ms;
constexpr Duration kLongestStep = 40ms;
// A comm that only waits has nothing out whose loss would show, so it pings this often.
constexpr Duration kHeartbeat = 400ms;
// When a pause ends, the routes don't all answer in the same instant.
constexpr Duration kLeastHeadStart = 2 * kPeriod;
// These two are in silences. A lane on a route that answers may be waiting for TCP's shortest timeout, or for its turn
// at the NIC.
constexpr double kLaneSilences = 5.0 / 3;
constexpr double kLastRouteSilences = 20.0 / 3;
// One long pause must not blind it to the next fault.
constexpr int kMostSilences = 8;
// Where only a whole post list is acknowledged, a timeout also covers so many times what the route's queue should take.
constexpr double kRouteQueues = 1.5;
constexpr double kLaneQueues = 4;

}  // namespace

void FailureDetector::onProgress(Time now) {
  examinedAt_ = progressedAt_ = now;
  continuous_ = settled_ = false;
  longestStall_ = {};
}

void FailureDetector::onStall(Time now, bool needsPeer) {
  const Duration elapsed = now - examinedAt_;
  if (elapsed < kPeriod) return;
  const Duration step = std::min(elapsed, kLongestStep);
  examinedAt_ = now;
  continuous_ &= elapsed < silence_ / 2;
  settled_ = true;
  longestStall_ = {};
  stalls_.resize(routes_.size());
  forEachBit(routes_.open(), [&](uint32_t route) { examine(route, step, now); });
  continuous_ = true;

  // On a route that answers others, a lane is most likely waiting for its turn.
  bool needsPings = longestStall_ >= silence_;
  forEachBit(routes_.open(), [&](uint32_t route) {
    needsPings |= stalls_[route].longest >= silence_ / 3 && routes_[route].lastHeard() <= now - silence_ / 3;
  });
  forEachBit(routes_.open(), [&](uint32_t route) {
    Stalls& stalls = stalls_[route];
    if (stalls.longest == Duration{}) stalls.whileOthersAnswered = {};
    if (anotherAnswers(route, now)) stalls.whileOthersAnswered += step;
    const bool inDoubt = needsPings || (needsPeer && !routes_[route].health().railIsUp());
    const bool needsHeartbeat = needsPeer && now >= std::max(stalls.pingedAt, progressedAt_) + kHeartbeat;
    if (inDoubt ? now < stalls.pingedAt + silence_ / 3 : !needsHeartbeat) return;
    stalls.pingedAt = now;
    routes_[route].transport->sendControl({ControlMessage::kPing});
  });
}

void FailureDetector::examine(uint32_t route, Duration step, Time now) {
  Stalls& stalls = stalls_[route];
  const AckProgress before = std::exchange(stalls.progress, routes_[route].transport->progress());
  if (continuous_ && stalls.progress.fromPeer != before.fromPeer) routes_[route].health().hear(now);
  for (size_t lane = 0; lane < before.lanes.size(); ++lane) {
    const auto [acknowledged, waiting, longestRtt] = stalls.progress.lanes[lane];
    if (acknowledged != before.lanes[lane].acknowledged)
      routes_[route].shared->rate.rail().onLongestRtt(longestRtt, now);
    const bool stalled = waiting && before.lanes[lane].waiting && acknowledged == before.lanes[lane].acknowledged;
    stalls.ofLanes[lane] = stalled ? stalls.ofLanes[lane] + step : Duration{};
    settled_ &= !waiting;
  }
  stalls.longest = std::ranges::max(stalls.ofLanes);
  longestStall_ = std::max(longestStall_, stalls.longest);
}

// The answer must have come lately, and since this route has stalled.
bool FailureDetector::anotherAnswers(uint32_t route, Time now) const {
  const Time since = now - std::min(silence_, stalls_[route].longest - kPeriod);
  return since < now && routes_.where(routes_.open() & ~bit(route),
                                      [&](const Route& other) { return other.lastHeard() > since; }) != 0;
}

std::optional<FailureDetector::Diagnosis> FailureDetector::judge(uint32_t index, Time now) const {
  const Route& route = routes_[index];
  const RouteHealth& health = route.health();
  const Duration stall = continuous_ ? stalls_[index].longest : Duration{};
  if (!health.railIsUp()) {
    // A route that may still work is kept until it stalls, unless there is a better one.
    const auto hasLink = [](const Route& other) { return other.health().railIsUp(); };
    if (route.transport->traits.needsLink || stall != Duration{} || routes_.where(routes_.open(), hasLink) != 0)
      return Diagnosis{Cause::kLinkDown, "this host's link is down"};
  }
  if (stall < silence_) return std::nullopt;

  const Duration timeout = std::clamp(route.shared->rate.rail().longestRtt(), silence_, kMostSilences * silence_);
  const bool routeAnswers = route.lastHeard() > now - timeout;
  const double silence = toSeconds(timeout) * health.timeoutFactor(now);
  const double queue = route.transport->traits.acksWholePosts ? toSeconds(route.shared->rate.pace().queue) : 0;
  double allowed = routeAnswers ? kLaneSilences * silence + kLaneQueues * queue : silence + kRouteQueues * queue;
  const bool hasAlternative = stalls_[index].whileOthersAnswered >= kLeastHeadStart && anotherAnswers(index, now);
  if (!hasAlternative && !health.isInOutage()) allowed = std::max(allowed, kLastRouteSilences * silence);
  if (toSeconds(stall) < allowed) return std::nullopt;
  const double milliseconds = toSeconds(stall) * 1e3;
  if (routeAnswers) return Diagnosis{Cause::kLane, text("a lane has been stuck for {:.0f} ms", milliseconds)};
  return Diagnosis{Cause::kSilence, text("nothing was acknowledged for {:.0f} ms", milliseconds)};
}

void FailureDetector::forget(uint32_t route) {
  if (!stalls_.empty()) stalls_[route] = {};
}

}  // namespace braid
