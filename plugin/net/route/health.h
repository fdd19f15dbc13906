#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "common/backoff.h"
#include "common/log.h"
#include "common/topology/rail.h"

namespace braid {

inline constexpr const char* kBootstrapIsCut =
    "; NCCL's bootstrap has only this way, so a new communicator will hang until it is back";

struct RouteName {
  std::string label;
  IncidentPlace place;
};

// Whether a route works, and when to try it again if not. All connections on the route share it, so that one finds out
// for all, and each change is logged once.
class RouteHealth {
 public:
  RouteHealth(RouteName name, const RailStatus& rail, Log& log) : name_(std::move(name)), rail_(rail), log_(log) {}

  const std::string& label() const { return name_.label; }
  const IncidentPlace& place() const { return name_.place; }
  bool railIsUp() const { return rail_.up.load(std::memory_order_relaxed); }
  bool isDown() const { return down_.load(std::memory_order_relaxed); }
  std::string lastError() const;

  bool hasWorked() const { return hasWorked_; }
  // It has worked, and is expected to again.
  bool isInOutage() const;
  // Its last probe failed lately, so nobody should wait for another.
  bool failedLately(Time now) const;

  void onProven(Time now);
  void onFailure(const std::string& why, Time now);
  // One connection's lanes have failed, which is no verdict on the route.
  void onLaneFailure(const std::string& why, Time now);

  // Whether the caller should open the route now. While it is down, that is a probe, and callers take turns. One that
  // has no other route of its kind is not held back, and one whose messages cannot move at all probes most often.
  enum Need : uint8_t { kHasOthers, kHasNoOther, kStalled };
  bool claimAttempt(Need need, Time now);

  void hear(Time now) { lastHeard_.store(now, std::memory_order_relaxed); }
  Time lastHeard() const { return lastHeard_.load(std::memory_order_relaxed); }

  // It was given up for its silence, and answered the next probe. If that keeps happening it is only slow.
  void onFalseAlarm(Time now);
  // How many times the usual silence it is allowed.
  int timeoutFactor(Time now) const;

  // For a fallback route, this counts the connections that have come to it.
  std::atomic<uint32_t> fallbackUsers{0};

 private:
  const RouteName name_;
  const RailStatus& rail_;
  Log& log_;
  std::atomic<bool> down_{false};
  std::atomic<bool> hasWorked_{false};
  std::atomic<Time> lastHeard_{};

  mutable std::mutex mutex_;
  std::string lastError_;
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
