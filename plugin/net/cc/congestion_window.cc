#include "net/cc/congestion_window.h"

#include <algorithm>
#include <cmath>

namespace braid {
namespace {

// The streams of one overflow report it one by one.
constexpr auto kLossEpisode = std::chrono::milliseconds(100);
constexpr auto kLossForgottenAfter = std::chrono::seconds(20);

constexpr double kSmallestWindow = 160 << 10;
constexpr double kRttsInWindow = 1.5;
// Slices finish in bunches, and shapers let bursts through, so a rate takes this much to show.
constexpr double kLeastEpochBytes = 2 << 20;
constexpr double kRateKept = 0.95;
// The gain follows how far the rail is from full.
constexpr double kFull = 0.99;
constexpr double kGainPerShortfall = 4;
constexpr double kLargestStep = 0.25;

}  // namespace

void LossBackoff::onLoss(Time now) {
  const std::lock_guard lock(mutex_);
  if (level() != 0 && now < since_ + kLossEpisode) return;
  level_ = std::min(level() + 1, kHighest);
  ++episodes_;
  since_ = now;
}

void LossBackoff::onReport(uint32_t level, Time now) {
  const std::lock_guard lock(mutex_);
  if (level < level_) return;
  level_ = std::min(level, kHighest);
  since_ = now;
}

void LossBackoff::relax(Time now) {
  const std::lock_guard lock(mutex_);
  if (level() == 0 || now < since_ + kLossForgottenAfter) return;
  --level_;
  since_ = now;
}

// The horizon covers a grant's way through both ends' threads.
LinkModel LinkModel::lossless(double fullRate, int sharers) {
  return {.fullRate = fullRate,
          .sharers = sharers,
          .horizon = 40e-6,
          .leastRate = fullRate,
          .mostGain = 1.5,
          .windowsInEpoch = 4};
}

// The nominal speed of such a rail says little, so its window follows only what is measured.
LinkModel LinkModel::lossy(double fullRate, int sharers) {
  return {.fullRate = fullRate,
          .sharers = sharers,
          .dropsPackets = true,
          .horizon = 16e-3,
          .mostGain = 1,
          .leastEpochSeconds = 20e-3};
}

uint64_t CongestionWindow::bytes() const {
  const double inFlight = std::isinf(leastRtt_) ? 0 : rate_ * kRttsInWindow * leastRtt_;
  const double lasting = std::max(rate_, link.leastRate) * link.horizon / (1U << link.loss->level());
  return static_cast<uint64_t>(gain_ * std::max({kSmallestWindow / link.sharers, inFlight, lasting}));
}

void CongestionWindow::onArrival(uint64_t arrived, double seconds, bool limited) {
  epoch_.bytes += static_cast<double>(arrived);
  epoch_.seconds += seconds;
  if (limited) epoch_.limitedSeconds += seconds;
  if (epoch_.bytes < kLeastEpochBytes || epoch_.seconds <= link.leastEpochSeconds ||
      epoch_.bytes < link.windowsInEpoch * static_cast<double>(bytes())) {
    return;
  }
  const double rate = epoch_.bytes / epoch_.seconds;
  rate_ = std::max(rate, kRateKept * rate_);
  // A wider window helps only for the time that someone was waiting.
  const double step = std::clamp(kGainPerShortfall * (kFull - rate / link.fullRate), -kLargestStep, kLargestStep);
  gain_ *= 1 + (step > 0 ? step * epoch_.limitedSeconds / epoch_.seconds : step);
  gain_ = std::clamp(gain_, 1.0, link.mostGain);
  epoch_ = {};
}

void SendWindow::onDelivered(uint64_t bytes, double rtt, Time busySince, Time now) {
  const std::lock_guard lock(mutex_);
  const Time from = std::max(countedUntil_, busySince);
  countedUntil_ = std::max(from, now);
  window_.onRtt(rtt);
  window_.onArrival(bytes, toSeconds(countedUntil_ - from), /*limited=*/true);
  bytes_.store(window_.bytes(), std::memory_order_relaxed);
}

}  // namespace braid
