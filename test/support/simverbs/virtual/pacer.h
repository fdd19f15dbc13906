#pragma once

#include <simnetwork.h>

#include <algorithm>
#include <cmath>

#include "system.h"

namespace braid::sim {

// DCQCN's reaction point, for one queue pair. Rates are shares of the line rate. Its timers are caught up with when
// it is next used, so an idle queue pair costs nothing.
class Pacer {
 public:
  explicit Pacer(const RateControl& options) : options_(options) {}

  Time nextDeparture() const { return nextDeparture_; }

  void onNotification(Time now) {
    catchUp(now);
    if (rate_ < 1) {
      alpha_ *= std::pow(1 - options_.gain, (now - lastCut_) / options_.alphaPeriod.count());
    } else {
      alpha_ = 1;  // a queue pair at full rate has no limiter, and so no memory
    }
    target_ = rate_;
    rate_ = std::max(rate_ * (1 - alpha_ / 2), options_.leastRate);
    alpha_ += options_.gain * (1 - alpha_);
    lastCut_ = now;
    timerSteps_ = byteSteps_ = 0;
    bytes_ = 0;
  }

  void onSent(Time now, uint32_t bytes, double lineBitsPerSecond) {
    if (rate_ >= 1) return;
    catchUp(now);
    nextDeparture_ = now + static_cast<Time>(bytes * 8e9 / (rate_ * lineBitsPerSecond));
    for (bytes_ += bytes; bytes_ >= options_.increaseBytes; bytes_ -= options_.increaseBytes) increase(byteSteps_);
  }

 private:
  void catchUp(Time now) {
    while (rate_ < 1 && lastCut_ + (timerSteps_ + 1) * options_.increasePeriod.count() <= now) increase(timerSteps_);
  }

  void increase(int64_t& steps) {
    ++steps;
    if (std::min(timerSteps_, byteSteps_) > options_.fastRecoverySteps) {
      target_ += options_.hyperStep;
    } else if (std::max(timerSteps_, byteSteps_) > options_.fastRecoverySteps) {
      target_ += options_.additiveStep;
    }
    rate_ = std::min((rate_ + target_) / 2, 1.0);
  }

  const RateControl& options_;
  double rate_ = 1;
  double target_ = 1;
  double alpha_ = 1;
  Time lastCut_ = 0;
  Time nextDeparture_ = 0;
  int64_t timerSteps_ = 0;
  int64_t byteSteps_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace braid::sim
