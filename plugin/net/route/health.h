#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "common/backoff.h"
#include "common/log.h"
#include "common/topology/rail.h"

namespace braid {

// Whether a route works, and when to try it again if not. All connections on the route share it, so that one finds out
// for all, and each change is logged once.
class RouteHealth {
 public:
  RouteHealth(std::string label, const RailStatus& rail, Log& log) : label_(std::move(label)), rail_(rail), log_(log) {}

  const std::string& label() const { return label_; }
  bool railIsUp() const { return rail_.up.load(std::memory_order_relaxed); }
  bool isDown() const { return down_.load(std::memory_order_relaxed); }
  std::string lastError() const;

  // It has worked, and is expected to again.
  bool isInOutage() const;
  // Its last probe failed lately, so nobody should wait for another.
  bool failedLately(Time now) const;

  void onProven(Time now);
  void onFailure(const std::string& why, Time now);
  // One connection's lanes have failed, which is no verdict on the route.
  void onLaneFailure(const std::string& why, Time now);

  // Whether the caller should open the route now. While it is down, that is a probe, and callers take turns. One that
  // `hasNoOther` route is not held back.
  bool claimAttempt(bool hasNoOther, Time now);

  void hear(Time now) { lastHeard_.store(now, std::memory_order_relaxed); }
  Time lastHeard() const { return lastHeard_.load(std::memory_order_relaxed); }

  // It was given up for its silence, and answered the next probe. If that keeps happening it is only slow.
  void onFalseAlarm(Time now);
  // How many times the usual silence it is allowed.
  int timeoutFactor(Time now) const;

  // For a fallback route, this counts the connections that have come to it.
  std::atomic<uint32_t> fallbackUsers{0};

 private:
  const std::string label_;
  const RailStatus& rail_;
  Log& log_;
  std::atomic<bool> down_{false};
  std::atomic<Time> lastHeard_{};

  mutable std::mutex mutex_;
  std::string lastError_;
  bool hasWorked_ = false;
  Time upSince_{};
  Time failedAt_{};
  uint32_t flaps_ = 0;
  Time heldUntil_{};
  Backoff probes_;
  uint32_t railChanges_ = 0;
  uint32_t falseAlarms_ = 0;
  Time falseAlarmAt_{};
};

}  // namespace braid
