#include "net/cc/rate_estimator.h"

#include <algorithm>
#include <utility>

namespace braid {
namespace {

double secondsBetween(Time from, Time to) { return toSeconds(std::max(from, to) - from); }

}  // namespace

double RateEstimator::queue(uint64_t bytes, Time now) {
  const std::lock_guard lock(mutex_);
  const double wait = backlog_ != 0 ? waitAt(now) : 0;
  if (backlog_ == 0) {
    busySince_ = now;
    rail_.onRouteBusy(now);
  }
  backlog_ += bytes;
  freeAt_ = std::max(freeAt_, now) + timeFor(bytes);
  return wait;
}

// A route that is late is expected to be as late again.
double RateEstimator::waitAt(Time now) const {
  return std::max(secondsBetween(now, freeAt_), toSeconds(now - busySince_) - static_cast<double>(backlog_) / rate_);
}

void RateEstimator::deliver(uint64_t bytes, Time postedAt, Time now) {
  const std::lock_guard lock(mutex_);
  rail_.onDelivered(bytes, busySince_, now);
  leastRtt_ = std::min(leastRtt_, now - postedAt);
  const double memory = std::max(Params::kMemorySeconds, Params::kMemoryRounds * static_cast<double>(backlog_) / rate_);
  const double correction =
      recentSeconds_ > 0 ? Params::kCorrection * static_cast<double>(bytes) / static_cast<double>(backlog_) : 1;
  const bool probe = bytes == backlog_ && secondsBetween(lastDelivery_, busySince_) > Params::kStaleSeconds;
  const double kept = probe ? 0.5 : 1 - std::min(secondsBetween(lastDelivery_, now) / memory, Params::kMostForgotten);
  const double busy = secondsBetween(busySince_, now);
  recentBytes_ = recentBytes_ * kept + static_cast<double>(bytes);
  recentReverse_ *= kept;
  freshSeconds_ = busy + (now - lastDelivery_ < Params::kRateLasts ? freshSeconds_ : 0);
  recentSeconds_ = recentSeconds_ * kept + busy;
  recentDue_ = recentDue_ * kept + (lags() ? share() * busy : 0);
  updateRate();
  watchForFall(static_cast<double>(bytes), busy);
  if (lags()) judgeLag(recentBytes_);
  remove(bytes, now);
  busySince_ = lastDelivery_ = std::max(busySince_, now);

  const Time latest = now + timeFor(backlog_);
  const Time reckoned = std::clamp(freeAt_, now, latest);
  freeAt_ = reckoned + fromSeconds(correction * toSeconds(latest - reckoned));
}

// The long memory keeps the weights steady. It is dropped if a whole queue has gone at a much lower rate.
void RateEstimator::watchForFall(double bytes, double seconds) {
  round_.bytes += bytes;
  round_.seconds += seconds;
  if (round_.bytes < round_.length || round_.seconds < Params::kMemorySeconds) return;
  const double expected = round_.rateBefore * round_.seconds;
  if (round_.bytes * Params::kSuddenFall < expected) {
    recentDue_ *= round_.seconds / recentSeconds_;
    recentBytes_ = round_.bytes;
    recentSeconds_ = round_.seconds;
    recentReverse_ = 0;
    updateRate();
  }
  round_ = {.length = std::max<double>(Params::kChunkBytes, static_cast<double>(backlog_)), .rateBefore = rate_};
}

void RateEstimator::withdraw(uint64_t bytes, Time now) {
  const std::lock_guard lock(mutex_);
  if (bytes != 0) remove(bytes, now);
  if (backlog_ == 0) freeAt_ = {};
}

void RateEstimator::remove(uint64_t bytes, Time now) {
  backlog_ -= bytes;
  if (backlog_ == 0) rail_.onRouteIdle(now);
}

double RateEstimator::onStillOut(Time postedAt, Time seenAt) {
  const std::lock_guard lock(mutex_);
  const Time queuedFrom = postedAt + leastRtt_;
  if (queuedFrom >= seenAt || backlog_ == 0) return 0;
  rail_.onQueued(queuedFrom, seenAt);
  if (!lags()) recentDue_ += share() * secondsBetween(std::max(queuedFrom, queuedUntil_), seenAt);
  queuedUntil_ = std::max(queuedUntil_, seenAt);
  judgeLag(recentBytes_ + static_cast<double>(lags() ? 0 : backlog_));
  return toSeconds(seenAt - queuedFrom);
}

void RateEstimator::onLatency(Duration rtt) {
  const std::lock_guard lock(mutex_);
  leastRtt_ = std::exchange(knowsLatency_, true) ? std::min(leastRtt_, rtt) : rtt;
}

Duration RateEstimator::latency() const {
  const std::lock_guard lock(mutex_);
  return knowsLatency_ ? leastRtt_ : Duration{};
}

// For a route that is busy, and so counts among the rail's.
double RateEstimator::share() const { return nominalRate_ / (rail_.busyRoutes() * rail_.link.sharers); }

void RateEstimator::judgeLag(double delivered) {
  lagging_ = lags() ? delivered < 2 * Params::kLagsBelow * recentDue_
                    : recentDue_ > Params::kSampleBytes && delivered < Params::kLagsBelow * recentDue_;
}

void RateEstimator::onReverseBytes(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (backlog_ == 0) return;
  recentReverse_ += static_cast<double>(bytes);
  updateRate();
}

double RateEstimator::countedBytes() const {
  return std::clamp(recentReverse_, recentBytes_, Params::kMostReverseGain * recentBytes_);
}

double RateEstimator::freshRate(Time now) const {
  const std::lock_guard lock(mutex_);
  return now - lastDelivery_ < Params::kRateLasts && freshSeconds_ > Params::kMemorySeconds ? rate_ : 0;
}

RateEstimator::Pace RateEstimator::pace() const {
  const std::lock_guard lock(mutex_);
  const auto backlog = static_cast<double>(backlog_);
  return {lastDelivery_,
          fromSeconds(recentSeconds_ > 0 ? backlog / rate_
                                         : std::min<double>(backlog, Params::kChunkBytes) / Params::kUnmeasuredRate)};
}

RouteForecast RateEstimator::forecast(Time now) const {
  const std::lock_guard lock(mutex_);
  RouteForecast result{.rate = rate_, .wait = knowsLatency_ ? toSeconds(leastRtt_) : 0};
  if (backlog_ == 0) {
    const double probeSeconds = std::max(result.wait, Params::kMinSliceBytes / result.rate);
    result.wantsProbe =
        secondsBetween(lastDelivery_, now) > std::max(Params::kStaleSeconds, Params::kIdleProbes * probeSeconds);
    return result;
  }
  // Silence is evidence too: the rate is at most what it would be if everything arrived now.
  const auto backlog = static_cast<double>(backlog_);
  const double silence = secondsBetween(busySince_, now);
  if (silence > 0) result.rate = std::min(result.rate, (countedBytes() + backlog) / (recentSeconds_ + silence));
  result.wait += waitAt(now);
  result.full = backlog >= Params::kChunkBytes + recentBytes_;
  return result;
}

}  // namespace braid
