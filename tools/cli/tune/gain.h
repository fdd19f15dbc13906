// What a new profile gains on the job's own communicator. The survey's fastest times are partly luck, so this measures
// afresh.
#pragma once

#include "cli/measure/comparison.h"
#include "cli/measure/testbed.h"
#include "cli/tune/tune.h"
#include "tuner/tuning.h"

namespace braid::tune {

// The testbed must be running with the profile's variables. The baseline is NCCL's own choice, and for all-to-all
// NCCL's own variables.
std::vector<measure::SpeedComparison> measureGain(measure::TimingTestbed& testbed, const tuner::Tuning& tuning,
                                                  const TuneOptions& options);

}  // namespace braid::tune
