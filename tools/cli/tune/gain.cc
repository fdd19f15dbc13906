#include "cli/tune/gain.h"

#include "cli/tune/sampling.h"
#include "tuner/tuner.h"

namespace braid::tune {
namespace {

// Where the profile changes nothing, there is nothing to measure.
SizeComparison unchanged(uint64_t bytes) { return {bytes, {1}, {1}}; }

SizeComparison compareChoices(TimingTestbed& testbed, const tuner::Tuner& tuner, tuner::Op op, uint64_t bytes,
                              int rounds) {
  const std::optional<tuner::Choice> tuned = tuner.choose({op, bytes, 1, false}, testbed.offer(op, bytes));
  if (!tuned) return unchanged(bytes);
  TrialSamples baseline(testbed, {op, bytes});
  TrialSamples candidate(testbed, {op, bytes, tuned});
  for (int round = 1; round < rounds; ++round) {
    baseline.runOnce();
    candidate.runOnce();
  }
  return {bytes, baseline.all(), candidate.all()};
}

SpeedComparison compareVariables(TimingTestbed& testbed, const Variables& variables, const TuneOptions& options) {
  SpeedComparison comparison{tuner::Op::kAllToAll};
  for (const uint64_t bytes : options.sizes()) comparison.sizes.push_back(unchanged(bytes));
  if (variables.empty()) return comparison;
  for (const bool tuned : {false, true}) {
    testbed.restart(tuned ? variables : Variables());
    testbed.joinAll();
    for (SizeComparison& size : comparison.sizes) {
      (tuned ? size.candidateUs : size.baselineUs) =
          sampleAlone(testbed, comparison.op, size.bytes, options.rounds).all();
    }
  }
  return comparison;
}

}  // namespace

std::vector<SpeedComparison> measureGain(TimingTestbed& testbed, const tuner::Tuning& tuning,
                                         const TuneOptions& options) {
  const tuner::Tuner tuner(tuning, testbed.joinAll());
  std::vector<SpeedComparison> comparisons;
  for (const tuner::Op op : options.ops) {
    if (op == tuner::Op::kAllToAll) {
      comparisons.push_back(compareVariables(testbed, tuning.profile.variables, options));
      continue;
    }
    comparisons.push_back({op});
    for (const uint64_t bytes : options.sizes())
      comparisons.back().sizes.push_back(compareChoices(testbed, tuner, op, bytes, options.rounds));
  }
  return comparisons;
}

}  // namespace braid::tune
