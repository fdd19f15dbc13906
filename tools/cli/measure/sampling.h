// Times several choices for one collective of one size, in turns, so that a disturbance falls on all alike.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "cli/measure/testbed.h"

namespace braid::measure {

// Both need at least one value.

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

inline double geometricMean(const std::vector<double>& values) {
  double sum = 0;
  for (const double value : values) sum += std::log(value);
  return std::exp(sum / static_cast<double>(values.size()));
}

// The samples of one choice.
class TrialSamples {
 public:
  // It takes the first at once. `stretch` makes each sample so many times as long.
  TrialSamples(TimingTestbed& testbed, const TimedTrial& trial, int stretch = 1);

  void runOnce();

  const std::optional<tuner::Choice>& choice() const { return trial_.choice; }
  double us() const;  // the median
  double slowestUs() const;
  const std::vector<double>& all() const { return samples_; }

 private:
  TimingTestbed* testbed_;
  TimedTrial trial_;
  int stretch_;
  std::vector<double> samples_;
};

struct MethodTime {
  tuner::Choice choice;
  double us;
};

// Each of `methods` with its best count of channels. Those that are far behind run fewer than `rounds` times.
std::vector<MethodTime> timeMethods(TimingTestbed& testbed, tuner::Op op, uint64_t bytes,
                                    std::span<const tuner::Method> methods, int rounds);

// Each distinct one of `choices`, where none is NCCL's own.
using SamplesByChoice = std::map<std::optional<tuner::Choice>, TrialSamples>;
SamplesByChoice sampleInTurns(TimingTestbed& testbed, tuner::Op op, uint64_t bytes,
                              std::initializer_list<std::optional<tuner::Choice>> choices, int rounds);

// NCCL's own choice.
TrialSamples sampleAlone(TimingTestbed& testbed, tuner::Op op, uint64_t bytes, int rounds);

}  // namespace braid::measure
