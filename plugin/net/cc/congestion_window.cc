#include "net/cc/congestion_window.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace braid {

void LossBackoff::onLoss(Time now) {
  const std::lock_guard lock(mutex_);
  const bool isLone = std::exchange(loneAfter_, now + Params::kLossRecursWithin) <= now;
  if (isLone || (level() != 0 && now < since_ + Params::kLossEpisode)) return;
  level_ = std::min(level() + 1, Params::kMostHalvings);
  ++episodes_;
  since_ = now;
}

void LossBackoff::onReport(uint32_t level, Time now) {
  const std::lock_guard lock(mutex_);
  if (level < level_) return;
  level_ = std::min(level, Params::kMostHalvings);
  since_ = now;
}

void LossBackoff::relax(Time now) {
  const std::lock_guard lock(mutex_);
  if (level() == 0 || now < since_ + Params::kLossForgottenAfter) return;
  --level_;
  since_ = now;
}

uint64_t CongestionWindow::bytes() const {
  const double least = Params::kSlicesInWindow * Params::kQuantumBytes;
  const double inFlight = std::isinf(leastRtt_) ? 0 : rate_ * Params::kRttsInWindow * leastRtt_;
  // The nominal speed of a lossy rail says little, so its window follows only what is measured.
  const double lasting = link.dropsPackets ? rate_ * Params::kLossyHorizon / (1U << link.loss->level())
                                           : std::max(rate_, link.fullRate) * Params::kLoopSeconds;
  return static_cast<uint64_t>(std::max({least / link.sharers, inFlight, lasting}));
}

// A window that is too small keeps the rate down, so one slow epoch must not shrink it much.
void CongestionWindow::onArrival(uint64_t arrived, double seconds) {
  epoch_.bytes += static_cast<double>(arrived);
  epoch_.seconds += seconds;
  if (epoch_.bytes < Params::kSampleBytes / 2.0 || epoch_.seconds <= (link.dropsPackets ? Params::kLossyHorizon : 0))
    return;
  rate_ = std::max(epoch_.bytes / epoch_.seconds, rate_ / Params::kClearGain);
  epoch_ = {};
}

void SendWindow::onDelivered(uint64_t bytes, double rtt, Time busySince, Time now) {
  const std::lock_guard lock(mutex_);
  const Time from = std::max(countedUntil_, busySince);
  countedUntil_ = std::max(from, now);
  window_.onRtt(rtt);
  window_.onArrival(bytes, toSeconds(countedUntil_ - from));
  bytes_.store(window_.bytes(), std::memory_order_relaxed);
}

}  // namespace braid
