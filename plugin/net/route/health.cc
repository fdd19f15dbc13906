#include "net/route/health.h"

#include <algorithm>
#include <array>
#include <utility>

namespace braid {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLately = 10min;

// Between probes. A route that has never worked may well be wired so.
constexpr Duration kShortestProbePause = 50ms;
constexpr Duration kLongestStalledPause = 500ms;
constexpr Duration kLongestProbePause = 2s;
constexpr Duration kLongestUnprovenPause = 30s;

// A route flaps if it fails again this soon. From the third time on, it is held back for twice as long each time.
constexpr Duration kSteadyAfter = 20s;
constexpr uint32_t kFlapsForgiven = 2;
constexpr Duration kFirstHold = 2s;
constexpr uint32_t kMostDoublings = 7;

// Many connections raise the same false alarm at once.
constexpr Duration kOneAlarm = 200ms;
constexpr Duration kAlarmsForgottenAfter = 60s;
constexpr uint32_t kMostFalseAlarms = 6;

}  // namespace

std::string RouteHealth::lastError() const {
  const std::lock_guard lock(mutex_);
  return lastError_;
}

bool RouteHealth::isInOutage() const {
  const std::lock_guard lock(mutex_);
  return hasWorked_ && isDown();
}

bool RouteHealth::failedLately(Time now) const {
  const std::lock_guard lock(mutex_);
  return isDown() && now < failedAt_ + kLately;
}

void RouteHealth::onProven(Time now) {
  const std::lock_guard lock(mutex_);
  hear(now);
  const bool hadWorked = hasWorked_.exchange(true);
  if (!down_.exchange(false)) return;
  upSince_ = now;
  if (!hadWorked) return log_.info("route {} works now", label());
  log_.report(now, {Incident::kRouteUp, place(), text("route {} is back", label())});
}

void RouteHealth::onFailure(const std::string& why, Time now) {
  const std::lock_guard lock(mutex_);
  lastError_ = why;
  failedAt_ = now;
  if (down_.exchange(true)) return;
  probes_.forgive();
  if (!hasWorked_) return;

  flaps_ = now < upSince_ + kSteadyAfter ? flaps_ + 1 : 1;
  std::string sequel;
  if (flaps_ > kFlapsForgiven) {
    const Duration hold = kFirstHold * (1 << std::min(flaps_ - kFlapsForgiven - 1, kMostDoublings));
    heldUntil_ = now + hold;
    sequel = text("; it keeps failing, so it is held back for {:.0f} s", toSeconds(hold));
  }
  if (place().carriesBootstrap) sequel += kBootstrapIsCut;
  log_.report(now, {Incident::kRouteDown, place(), text("route {} is down: {}{}", label(), why, sequel)});
}

void RouteHealth::onLaneFailure(const std::string& why, Time now) {
  const std::lock_guard lock(mutex_);
  if (isDown() || now < failedAt_ + 1s) return;
  failedAt_ = now;
  log_.warnSparingly(now, text("route {} gets new lanes: {}", label(), why));
}

bool RouteHealth::claimAttempt(Need need, Time now) {
  const std::lock_guard lock(mutex_);
  if (need == kHasOthers && (now < heldUntil_ || !railIsUp())) return false;
  if (!isDown()) return true;
  const uint32_t changes = rail_.changes.load(std::memory_order_relaxed);
  if (std::exchange(railChanges_, changes) != changes) probes_.forgive();
  constexpr std::array kLongestPauses{kLongestUnprovenPause, kLongestProbePause, kLongestStalledPause};
  if (!probes_.isOver(now, kLongestPauses[need])) return false;
  probes_.lengthen(kShortestProbePause, hasWorked_ ? kLongestProbePause : kLongestUnprovenPause);
  probes_.start(now);
  return true;
}

void RouteHealth::onFalseAlarm(Time now) {
  const std::lock_guard lock(mutex_);
  if (now < falseAlarmAt_ + kOneAlarm) return;
  falseAlarms_ = now < falseAlarmAt_ + kAlarmsForgottenAfter ? std::min(falseAlarms_ + 1, kMostFalseAlarms) : 1;
  falseAlarmAt_ = now;
}

int RouteHealth::timeoutFactor(Time now) const {
  const std::lock_guard lock(mutex_);
  return falseAlarms_ != 0 && now < falseAlarmAt_ + kAlarmsForgottenAfter ? 1 << (falseAlarms_ - 1) : 1;
}

}  // namespace braid
