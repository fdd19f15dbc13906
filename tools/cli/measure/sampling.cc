#include "cli/measure/sampling.h"

namespace braid::measure {
namespace {

using tuner::Choice;

constexpr double kSampleUs = 3000;
constexpr int kMostIterations = 40;
constexpr double kCheapUs = 10'000;
constexpr int kRoundsForSlowMethods = 3;
constexpr double kCloseEnough = 1.5;            // times the fastest one's time
constexpr double kChannelsPay = 1.04;           // less than this is noise, and NCCL's count stays
constexpr uint64_t kLeastForChannel = 8 << 10;  // NCCL gives no channel fewer bytes

// A method with NCCL's count of channels, and with others.
struct MethodSamples {
  const TrialSamples& better() const {
    const auto alternative = std::ranges::min_element(alternatives, {}, &TrialSamples::us);
    return alternative != alternatives.end() && alternative->us() * kChannelsPay < usual.us() ? *alternative : usual;
  }

  TrialSamples usual;
  std::vector<TrialSamples> alternatives;
};

double fastestUs(const std::vector<MethodSamples>& candidates) {
  double fastest = candidates.front().better().us();
  for (const MethodSamples& candidate : candidates) fastest = std::min(fastest, candidate.better().us());
  return fastest;
}

// Doubles the channels for as long as that helps. One sample is too little to tell which was the best.
std::vector<TrialSamples> findAlternatives(TimingTestbed& testbed, tuner::Op op, uint64_t bytes, tuner::Method method) {
  std::vector<TrialSamples> alternatives;
  if (!method.takesChannels() || bytes <= kLeastForChannel) return alternatives;
  for (int channels = 1; channels <= tuner::kMostChannels && channels * kLeastForChannel <= bytes; channels *= 2) {
    TrialSamples samples(testbed, {op, bytes, Choice{method, channels}});
    if (!alternatives.empty() && samples.us() * kChannelsPay > alternatives.back().us()) break;
    alternatives.push_back(std::move(samples));
  }
  return alternatives;
}

}  // namespace

TrialSamples::TrialSamples(TimingTestbed& testbed, const TimedTrial& trial, int stretch)
    : testbed_(&testbed), trial_(trial), stretch_(stretch) {
  runOnce();
  if (trial_.iterations == 1) return;
  samples_.clear();  // that one only showed how many iterations make a sample
  runOnce();
}

void TrialSamples::runOnce() {
  samples_.push_back(testbed_->time(trial_));
  const double fitting = std::min<double>(kSampleUs / std::ranges::min(samples_), kMostIterations);
  trial_.iterations = static_cast<int>(std::max(stretch_ * fitting, 1.0));
}

double TrialSamples::us() const { return median(samples_); }
double TrialSamples::slowestUs() const { return std::ranges::max(samples_); }

std::vector<MethodTime> timeMethods(TimingTestbed& testbed, tuner::Op op, uint64_t bytes,
                                    std::span<const tuner::Method> methods, int rounds) {
  std::vector<MethodSamples> candidates;
  for (const tuner::Method method : methods) candidates.push_back({{testbed, {op, bytes, Choice{method}}}});
  for (MethodSamples& candidate : candidates) {
    if (candidate.usual.us() < std::max(kCheapUs, kCloseEnough * fastestUs(candidates))) {
      candidate.alternatives = findAlternatives(testbed, op, bytes, candidate.usual.choice()->method);
    }
  }
  for (int round = 1; round < rounds; ++round) {
    const double limit = std::max(kCloseEnough * fastestUs(candidates), round < kRoundsForSlowMethods ? kCheapUs : 0);
    for (MethodSamples& candidate : candidates) {
      if (candidate.usual.us() < limit) candidate.usual.runOnce();
      for (TrialSamples& alternative : candidate.alternatives) {
        if (alternative.us() < limit) alternative.runOnce();
      }
    }
  }
  std::vector<MethodTime> results;
  results.reserve(candidates.size());
  for (const MethodSamples& candidate : candidates)
    results.push_back({*candidate.better().choice(), candidate.better().us()});
  return results;
}

SamplesByChoice sampleInTurns(TimingTestbed& testbed, tuner::Op op, uint64_t bytes,
                              std::initializer_list<std::optional<Choice>> choices, int rounds) {
  SamplesByChoice trials;
  for (const std::optional<Choice>& choice : choices)
    trials.try_emplace(choice, testbed, TimedTrial{op, bytes, choice});
  for (int round = 1; round < rounds; ++round) {
    for (auto& [choice, samples] : trials) samples.runOnce();
  }
  return trials;
}

TrialSamples sampleAlone(TimingTestbed& testbed, tuner::Op op, uint64_t bytes, int rounds) {
  return sampleInTurns(testbed, op, bytes, {std::nullopt}, rounds).at(std::nullopt);
}

}  // namespace braid::measure
