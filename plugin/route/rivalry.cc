#include "route/rivalry.h"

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

std::optional<size_t> Rivalry::soloist() const {
  return phase_ == Phase::kTryingAlone || phase_ == Phase::kAlone ? std::optional(finding_.rail) : std::nullopt;
}

std::optional<Rivalry::Finding> Rivalry::review(std::span<const Work> rails) {
  if (rails.size() != start_.size() || (settling_ && haveOthersDrained(rails))) {
    start_.assign(rails.begin(), rails.end());
    settling_ = false;
  }
  const std::optional<Sample> sample = takeSample(rails);
  if (!sample || std::exchange(settling_, false)) return std::nullopt;
  return judge(*sample, rails);
}

bool Rivalry::haveOthersDrained(std::span<const Work> rails) const {
  const auto busy = std::count_if(rails.begin(), rails.end(), [](const Work& rail) { return rail.busy; });
  return soloist() && busy == (rails[finding_.rail].busy ? 1 : 0);
}

// The rails are taken to have worked at the same time, which errs in favour of using them all.
std::optional<Rivalry::Sample> Rivalry::takeSample(std::span<const Work> rails) {
  Sample sample;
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

std::optional<Rivalry::Finding> Rivalry::judge(const Sample& sample, std::span<const Work> rails) {
  const bool isDue = (samples_ = std::min(samples_ + 1, rest_)) == rest_;
  const bool wasAlone = !sample.isShared && sample.fastest == finding_.rail;
  switch (phase_) {
    case Phase::kTogether:
      if (!isDue || !sample.isShared || kClearGain * sample.rate >= rails[sample.fastest].nominalRate) break;
      finding_ = {.rail = sample.fastest, .rateTogether = sample.rate};
      enter(Phase::kTryingAlone);
      break;
    case Phase::kTryingAlone:
      finding_.rateAlone = sample.rate;
      if (wasAlone && sample.rate > kClearGain * finding_.rateTogether) {
        enter(Phase::kConfirming);
      } else {
        rest(Phase::kTogether);
      }
      break;
    case Phase::kConfirming:
      finding_.rateTogether = std::max(finding_.rateTogether, sample.rate);
      if (finding_.rateAlone <= kClearGain * finding_.rateTogether) {
        rest(Phase::kTogether);
        break;
      }
      rest_ = kFirstRest;
      enter(Phase::kAlone);
      return finding_;
    case Phase::kAlone:
      finding_.rateAlone = sample.rate;
      if (isDue || !wasAlone || sample.rate < finding_.rateTogether) enter(Phase::kTryingTogether);
      break;
    case Phase::kTryingTogether:
      finding_.rateTogether = sample.rate;
      if (sample.isShared && finding_.rateAlone > kClearGain * sample.rate) {
        rest(Phase::kAlone);
      } else {
        rest_ = kFirstRest;
        enter(Phase::kTogether);
      }
      break;
  }
  return std::nullopt;
}

void Rivalry::enter(Phase phase) {
  phase_ = phase;
  samples_ = 0;
  settling_ = true;
}

// After a trial that has changed nothing.
void Rivalry::rest(Phase phase) {
  rest_ = std::min(rest_ * kRestGrowth, kLongestRest);
  enter(phase);
}

}  // namespace braid
