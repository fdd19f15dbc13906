#include "route/window.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace braid {
namespace {

// The least window lasts this long, which covers a grant's way through both ends' threads.
constexpr double kVerbsHorizon = 40e-6;
constexpr double kTcpHorizon = 500e-6;
constexpr double kTurnaroundsInHorizon = 2;
constexpr double kSmallestWindow = 128 << 10;
constexpr double kMostStretch = 16;

// Slices finish in bunches, so a rate needs several windows to show.
constexpr double kWindowsInEpoch = 4;
constexpr double kRateKept = 0.8;

constexpr double kFull = 0.99;
constexpr double kGain = 4;
constexpr double kLargestStep = 0.25;

// A loss costs a stream up to a timeout, so the window that caused it is approached again only slowly.
constexpr double kKeptAfterLoss = 0.7;
constexpr double kCeilingDoublingSeconds = 30;

}  // namespace

Window::Window(const Rail& rail) : rail_(rail), bytes_(least()) {}

double Window::horizon() const {
  const double usual = rail_.lossless ? kVerbsHorizon : kTcpHorizon;
  return std::isinf(quickestTurnaround_) ? usual : std::max(usual, kTurnaroundsInHorizon * quickestTurnaround_);
}

double Window::least() const {
  return std::max(
      {kSmallestWindow / rail_.sharers, rate_ * horizon(), rail_.lossless ? rail_.fullRate * kVerbsHorizon : 0});
}

void Window::onArrival(uint64_t bytes, double seconds, bool limited) {
  epoch_.bytes += static_cast<double>(bytes);
  epoch_.seconds += seconds;
  if (limited) epoch_.limitedSeconds += seconds;
  if (epoch_.bytes >= kWindowsInEpoch * bytes_ && epoch_.seconds >= kWindowsInEpoch * horizon()) endEpoch();
}

void Window::onTurnaround(double seconds) { quickestTurnaround_ = std::min(quickestTurnaround_, seconds); }

// The streams of one overflow report it one by one.
void Window::onLoss() {
  if (std::exchange(epoch_.lost, true)) return;
  bytes_ = ceiling_ = std::max(least(), kKeptAfterLoss * bytes_);
}

void Window::endEpoch() {
  const double rate = epoch_.bytes / epoch_.seconds;
  rate_ = std::max(rate, kRateKept * rate_);
  ceiling_ *= std::exp2(epoch_.seconds / kCeilingDoublingSeconds);
  const double step =
      rail_.lossless ? std::clamp(kGain * (kFull - rate / rail_.fullRate), -kLargestStep, kLargestStep) : kLargestStep;
  // A wider window helps only for the time that someone was waiting.
  bytes_ *= 1 + (step > 0 ? step * epoch_.limitedSeconds / epoch_.seconds : step);
  bytes_ = std::clamp(std::min(bytes_, ceiling_), least(), kMostStretch * least());
  epoch_ = {};
}

}  // namespace braid
