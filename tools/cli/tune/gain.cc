#include "cli/tune/gain.h"

#include "cli/measure/sampling.h"
#include "tuner/tuner.h"

namespace braid::tune {
namespace {

// Where the profile changes nothing, there is nothing to measure.
measure::SizeComparison unchanged(uint64_t bytes) { return {bytes, {1}, {1}}; }

measure::SizeComparison compareChoices(measure::TimingTestbed& testbed, const tuner::Tuner& tuner, tuner::Op op,
                                       uint64_t bytes, int rounds) {
  const std::optional<tuner::Choice> tuned = tuner.choose({op, bytes, 1, false}, testbed.offer(op, bytes));
  if (!tuned) return unchanged(bytes);
  const measure::SamplesByChoice trials = measure::sampleInTurns(testbed, op, bytes, {std::nullopt, tuned}, rounds);
  return {bytes, trials.at(std::nullopt).all(), trials.at(tuned).all()};
}

measure::SpeedComparison compareVariables(measure::TimingTestbed& testbed, const measure::Variables& variables,
                                          const TuneOptions& options) {
  measure::SpeedComparison comparison{tuner::Op::kAllToAll};
  for (const uint64_t bytes : options.sizes()) comparison.sizes.push_back(unchanged(bytes));
  if (variables.empty()) return comparison;
  for (const bool tuned : {false, true}) {
    testbed.restart(tuned ? variables : measure::Variables());
    testbed.joinAll();
    for (measure::SizeComparison& size : comparison.sizes) {
      (tuned ? size.candidateUs : size.baselineUs) =
          measure::sampleAlone(testbed, comparison.op, size.bytes, options.rounds).all();
    }
  }
  return comparison;
}

}  // namespace

std::vector<measure::SpeedComparison> measureGain(measure::TimingTestbed& testbed, const tuner::Tuning& tuning,
                                                  const TuneOptions& options) {
  const tuner::Tuner tuner(tuning, testbed.joinAll());
  std::vector<measure::SpeedComparison> comparisons;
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
