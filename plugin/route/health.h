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
class Health {
 public:
  Health(std::string label, const RailState& rail, Log& log) : label_(std::move(label)), rail_(rail), log_(log) {}

  const std::string& label() const { return label_; }
  bool railIsUp() const { return rail_.up.load(std::memory_order_relaxed); }
  bool isDown() const { return down_.load(std::memory_order_relaxed); }
  std::string lastError() const;

  // It has worked, and is expected to again.
  bool isInOutage() const;
  // Its last probe failed lately, so nobody should wait for another.
  bool isShunned(Time now) const;

  void onProven(Time now);
  void onFailure(const std::string& why, Time now);
  // One connection's lanes have failed, which is no verdict on the route.
  void onLaneFailure(const std::string& why, Time now);

  // Whether the caller should open the route now. While it is down, that is a probe, and callers take turns. One that
  // is `desperate` has nothing better.
  bool claimAttempt(bool desperate, Time now);

  void hear(Time now) { lastHeard_.store(now, std::memory_order_relaxed); }
  Time lastHeard() const { return lastHeard_.load(std::memory_order_relaxed); }

  // It was given up for its silence, and answered the next probe. If that keeps happening it is only slow.
  void onWrongGuess(Time now);
  // How many times the usual silence it is allowed.
  int patience(Time now) const;

  // Of a route of last resort: the connections that have come to it.
  std::atomic<uint32_t> refugees{0};

 private:
  const std::string label_;
  const RailState& rail_;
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
  uint32_t wrongGuesses_ = 0;
  Time wrongAt_{};
};

}  // namespace braid
