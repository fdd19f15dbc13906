#include "net/cc/rate_estimator.h"

#include <algorithm>

namespace braid {
namespace {

// The past fades over this time or over several fillings of the queue, whichever is longer, and never in few samples.
constexpr double kMemorySeconds = 0.05;
constexpr double kMemoryQueues = 8;
constexpr double kMostForgotten = 1.0 / 32;

// Acknowledgements wait behind the peer's own data and come in bursts, so the backlog is a noisy sign of the queue
// ahead. Steering by it makes the two directions starve each other. So the time at which the route falls free is
// reckoned from its rate, and one queue's worth of deliveries corrects only this much of the difference.
constexpr double kCorrection = 0.3;

// For the same reason a route seems slow to the end that uses it less, which then uses it less still. What the other
// end delivers meanwhile shows what the route can do. The bound is for a route that really is slower one way.
constexpr double kMostReverseGain = 1.3;

// Nominal speed may be wrong a thousandfold, so a new route starts with little.
constexpr double kFirstAllowance = 128 << 10;

// Only a fall is urgent. Bursts of acknowledgements look like a rise, and a route that has risen shows a short wait.
constexpr double kSuddenFall = 2.5;
constexpr double kShortestRound = 128 << 10;

// A route that was left idle this long gets a slice to show what it can do now, which counts for as much as its past.
constexpr double kStaleSeconds = 0.1;
constexpr double kStaleBytes = 128 << 10;

// A route that has begun to borrow carries less, and so seems a little better. It must do clearly better to stop.
constexpr double kLagsBelow = 0.35;
constexpr double kRecoversAbove = 0.7;
constexpr double kLeastEvidenceBytes = 4 << 20;

// Nominal speed is no ground for calling a route dead.
constexpr double kUnmeasuredRate = 2e6;

double secondsBetween(Time from, Time to) { return toSeconds(std::max(from, to) - from); }

}  // namespace

double RateEstimator::queue(uint64_t bytes, Time now) {
  const std::lock_guard lock(mutex_);
  const double wait = backlog_ != 0 ? waitAt(now) : 0;
  if (backlog_ == 0) {
    busySince_ = now;
    rail_.onRouteBusy();
  }
  backlog_ += bytes;
  freeAt_ = std::max(freeAt_, now) + timeFor(bytes);
  return wait;
}

// A route that is late is expected to be as late again.
double RateEstimator::waitAt(Time now) const {
  return std::max(secondsBetween(now, freeAt_), toSeconds(now - busySince_) - static_cast<double>(backlog_) / rate_);
}

void RateEstimator::deliver(uint64_t bytes, Time now) {
  const std::lock_guard lock(mutex_);
  const double memory = std::max(kMemorySeconds, kMemoryQueues * static_cast<double>(backlog_) / rate_);
  const double correction =
      recentSeconds_ > 0 ? kCorrection * static_cast<double>(bytes) / static_cast<double>(backlog_) : 1;
  const bool probe = bytes == backlog_ && secondsBetween(lastDelivery_, busySince_) > kStaleSeconds;
  const double kept = probe ? 0.5 : 1 - std::min(secondsBetween(lastDelivery_, now) / memory, kMostForgotten);
  const double busy = secondsBetween(busySince_, now);
  recentBytes_ = recentBytes_ * kept + static_cast<double>(bytes);
  recentReverse_ *= kept;
  recentSeconds_ = recentSeconds_ * kept + busy;
  recentDue_ = recentDue_ * kept + dueIn(busy);
  updateRate();
  watchForFall(static_cast<double>(bytes), busy);
  lagging_ = fallsBehind(recentBytes_, recentDue_);
  remove(bytes);
  busySince_ = lastDelivery_ = std::max(busySince_, now);

  const Time latest = now + timeFor(backlog_);
  const Time reckoned = std::clamp(freeAt_, now, latest);
  freeAt_ = reckoned + fromSeconds(correction * toSeconds(latest - reckoned));
}

// The long memory keeps the weights steady. It is dropped if a whole queue has gone at a much lower rate.
void RateEstimator::watchForFall(double bytes, double seconds) {
  round_.bytes += bytes;
  round_.seconds += seconds;
  if (round_.bytes < round_.length || round_.seconds < kMemorySeconds) return;
  const double expected = round_.rateBefore * round_.seconds;
  if (round_.bytes * kSuddenFall < expected) {
    recentDue_ *= round_.seconds / recentSeconds_;
    recentBytes_ = round_.bytes;
    recentSeconds_ = round_.seconds;
    recentReverse_ = 0;
    updateRate();
  }
  round_ = {.length = std::max(kShortestRound, static_cast<double>(backlog_)), .rateBefore = rate_};
}

void RateEstimator::withdraw(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes != 0) remove(bytes);
  if (backlog_ == 0) freeAt_ = {};
}

void RateEstimator::remove(uint64_t bytes) {
  backlog_ -= bytes;
  if (backlog_ == 0) rail_.onRouteIdle();
}

// For a route that is busy, and so counts among the rail's.
double RateEstimator::dueIn(double seconds) const { return seconds * nominalRate_ / rail_.busyRoutes(); }

bool RateEstimator::fallsBehind(double delivered, double due) const {
  return lagging_ ? delivered < kRecoversAbove * due : due > kLeastEvidenceBytes && delivered < kLagsBelow * due;
}

void RateEstimator::onReverseBytes(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (backlog_ == 0) return;
  recentReverse_ += static_cast<double>(bytes);
  updateRate();
}

double RateEstimator::countedBytes() const {
  return std::clamp(recentReverse_, recentBytes_, kMostReverseGain * recentBytes_);
}

RateEstimator::Pace RateEstimator::pace() const {
  const std::lock_guard lock(mutex_);
  const auto backlog = static_cast<double>(backlog_);
  return {lastDelivery_,
          fromSeconds(recentSeconds_ > 0 ? backlog / rate_ : std::min(backlog, kFirstAllowance) / kUnmeasuredRate)};
}

RouteForecast RateEstimator::forecast(Time now) const {
  const std::lock_guard lock(mutex_);
  RouteForecast result{.rate = rate_};
  if (backlog_ == 0) {
    result.wantsProbe = secondsBetween(lastDelivery_, now) > std::max(kStaleSeconds, kStaleBytes / result.rate);
    return result;
  }
  // Silence is evidence too: the rate is at most what it would be if everything arrived now.
  const auto backlog = static_cast<double>(backlog_);
  const double silence = secondsBetween(busySince_, now);
  if (silence > 0) result.rate = std::min(result.rate, (countedBytes() + backlog) / (recentSeconds_ + silence));
  result.wait = waitAt(now);
  result.full = backlog >= kFirstAllowance + recentBytes_;
  return result;
}

bool RateEstimator::lags(Time now) const {
  const std::lock_guard lock(mutex_);
  return lagging_ || (backlog_ != 0 && fallsBehind(recentBytes_ + static_cast<double>(backlog_),
                                                   recentDue_ + dueIn(secondsBetween(busySince_, now))));
}

}  // namespace braid
