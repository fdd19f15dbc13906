#include "net/cc/bottleneck_detector.h"

#include <algorithm>
#include <utility>

namespace braid {
namespace {

constexpr double kSampleSeconds = 0.03;
constexpr double kSampleBytes = 4 << 20;
// A rail that crawls must not take minutes to show it.
constexpr double kLongestSampleSeconds = 1;

constexpr double kClearGain = 1.15;
constexpr double kNearlyAll = 0.9;

constexpr int kRestGrowth = 4;
constexpr int kLongestRest = 2048;

}  // namespace

std::optional<size_t> BottleneckDetector::soleRail() const {
  return phase_ == TrialPhase::kTryingAlone || phase_ == TrialPhase::kAlone ? std::optional(finding_.rail)
                                                                            : std::nullopt;
}

std::optional<BottleneckDetector::Bottleneck> BottleneckDetector::review(std::span<const Work> rails) {
  if (rails.size() != start_.size() || (settling_ && haveOthersDrained(rails))) {
    start_.assign(rails.begin(), rails.end());
    settling_ = false;
  }
  const std::optional<WorkSample> sample = takeSample(rails);
  if (!sample || std::exchange(settling_, false)) return std::nullopt;
  return judge(*sample, rails);
}

bool BottleneckDetector::haveOthersDrained(std::span<const Work> rails) const {
  const auto busy = std::count_if(rails.begin(), rails.end(), [](const Work& rail) { return rail.busy; });
  return soleRail() && busy == (rails[finding_.rail].busy ? 1 : 0);
}

// The rails are taken to have worked at the same time, which errs in favour of using them all.
std::optional<BottleneckDetector::WorkSample> BottleneckDetector::takeSample(std::span<const Work> rails) {
  WorkSample sample;
  double bytes = 0;
  double seconds = 0;
  double most = 0;
  double bestRate = 0;
  for (size_t rail = 0; rail < rails.size(); ++rail) {
    const double sent = rails[rail].bytes - start_[rail].bytes;
    const double busy = rails[rail].seconds - start_[rail].seconds;
    bytes += sent;
    seconds = std::max(seconds, busy);
    if (busy <= 0 || sent / busy <= bestRate) continue;
    bestRate = sent / busy;
    most = sent;
    sample.fastest = rail;
  }
  if (seconds < (bytes < kSampleBytes ? kLongestSampleSeconds : kSampleSeconds)) return std::nullopt;
  sample.rate = bytes / seconds;
  sample.isShared = most < kNearlyAll * bytes;
  start_.assign(rails.begin(), rails.end());
  return sample;
}

std::optional<BottleneckDetector::Bottleneck> BottleneckDetector::judge(const WorkSample& sample,
                                                                        std::span<const Work> rails) {
  const bool isDue = (samples_ = std::min(samples_ + 1, rest_)) == rest_;
  const bool wasAlone = !sample.isShared && sample.fastest == finding_.rail;
  switch (phase_) {
    case TrialPhase::kTogether:
      if (!isDue || !sample.isShared || kClearGain * sample.rate >= rails[sample.fastest].nominalRate) break;
      finding_ = {.rail = sample.fastest, .rateTogether = sample.rate};
      enter(TrialPhase::kTryingAlone);
      break;
    case TrialPhase::kTryingAlone:
      finding_.rateAlone = sample.rate;
      if (wasAlone && sample.rate > kClearGain * finding_.rateTogether) {
        enter(TrialPhase::kConfirming);
      } else {
        rest(TrialPhase::kTogether);
      }
      break;
    case TrialPhase::kConfirming:
      finding_.rateTogether = std::max(finding_.rateTogether, sample.rate);
      if (finding_.rateAlone <= kClearGain * finding_.rateTogether) {
        rest(TrialPhase::kTogether);
        break;
      }
      rest_ = kFirstRest;
      enter(TrialPhase::kAlone);
      return finding_;
    case TrialPhase::kAlone:
      finding_.rateAlone = sample.rate;
      if (isDue || !wasAlone || sample.rate < finding_.rateTogether) enter(TrialPhase::kTryingTogether);
      break;
    case TrialPhase::kTryingTogether:
      finding_.rateTogether = sample.rate;
      if (sample.isShared && finding_.rateAlone > kClearGain * sample.rate) {
        rest(TrialPhase::kAlone);
      } else {
        rest_ = kFirstRest;
        enter(TrialPhase::kTogether);
      }
      break;
  }
  return std::nullopt;
}

void BottleneckDetector::enter(TrialPhase phase) {
  phase_ = phase;
  samples_ = 0;
  settling_ = true;
}

// After a trial that has changed nothing.
void BottleneckDetector::rest(TrialPhase phase) {
  rest_ = std::min(rest_ * kRestGrowth, kLongestRest);
  enter(phase);
}

}  // namespace braid
