#include "route/window.h"

#include <algorithm>
#include <cmath>

namespace braid {
namespace {

constexpr double kSmallestWindow = 160 << 10;
constexpr double kTurnaroundsInWindow = 1.5;

// On verbs the least window lasts this long, which covers a grant's way through both ends' threads.
constexpr double kVerbsHorizon = 40e-6;
constexpr double kMostStretch = 1.5;
constexpr double kFull = 0.99;
constexpr double kStretchGain = 4;
constexpr double kLargestStep = 0.25;

// On TCP it lasts this long, halved for each level of caution.
constexpr double kTcpHorizon = 16e-3;

// Slices finish in bunches, and shapers let bursts through, so a rate takes this long to show.
constexpr double kLeastEpochBytes = 2 << 20;
constexpr double kLeastTcpEpochSeconds = 20e-3;
constexpr double kWindowsInVerbsEpoch = 4;
constexpr double kRateKept = 0.95;

}  // namespace

uint64_t Window::bytes() const {
  if (rail_.caution == nullptr)
    return static_cast<uint64_t>(stretch_ * std::max(least(), std::max(rate_, rail_.fullRate) * kVerbsHorizon));
  return static_cast<uint64_t>(std::max(least(), rate_ * kTcpHorizon / (1U << rail_.caution->level())));
}

double Window::least() const {
  const double inFlight = std::isinf(quickestTurnaround_) ? 0 : rate_ * kTurnaroundsInWindow * quickestTurnaround_;
  return std::max(kSmallestWindow / rail_.sharers, inFlight);
}

void Window::onArrival(uint64_t bytes, double seconds, bool limited) {
  epoch_.bytes += static_cast<double>(bytes);
  epoch_.seconds += seconds;
  if (limited) epoch_.limitedSeconds += seconds;
  if (epochIsOver()) endEpoch();
}

void Window::onTurnaround(double seconds) { quickestTurnaround_ = std::min(quickestTurnaround_, seconds); }

bool Window::epochIsOver() const {
  if (epoch_.bytes < kLeastEpochBytes) return false;
  if (rail_.caution != nullptr) return epoch_.seconds >= kLeastTcpEpochSeconds;
  return epoch_.seconds > 0 && epoch_.bytes >= kWindowsInVerbsEpoch * static_cast<double>(bytes());
}

void Window::endEpoch() {
  const double rate = epoch_.bytes / epoch_.seconds;
  rate_ = std::max(rate, kRateKept * rate_);
  if (rail_.caution == nullptr) restretch(rate);
  epoch_ = {};
}

// A wider window helps only for the time that someone was waiting.
void Window::restretch(double rate) {
  const double step = std::clamp(kStretchGain * (kFull - rate / rail_.fullRate), -kLargestStep, kLargestStep);
  stretch_ =
      std::clamp(stretch_ * (1 + (step > 0 ? step * epoch_.limitedSeconds / epoch_.seconds : step)), 1.0, kMostStretch);
}

}  // namespace braid
