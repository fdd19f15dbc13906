// Measures what a profile holds: every method that NCCL offers, on the job and on smaller communicators within it, and
// the NCCL variables that make all-to-all fastest.
#pragma once

#include <functional>

#include "cli/measure/testbed.h"
#include "cli/tune/tune.h"
#include "common/environment.h"

namespace braid::tune {

using ProgressLog = std::function<void(const std::string& line)>;

// The tables of one collective on the testbed's present communicator, which has `shape`.
std::vector<tuner::Table> surveyOp(measure::TimingTestbed& testbed, const tuner::Shape& shape, tuner::Op op,
                                   const TuneOptions& options);

// NCCL's all-to-all and the collective library's `schedules`, in turns, on the same.
std::vector<tuner::Table> surveyAllToAll(measure::TimingTestbed& testbed, const tuner::Shape& shape,
                                         std::span<const std::string> schedules, const TuneOptions& options);

// The members of each communicator worth measuring, beginning with the whole job.
std::vector<std::vector<int>> planCommunicators(const tuner::Layout& job, std::optional<int> partitionSize);

// A profile with tables, but no curves yet.
tuner::Profile survey(measure::TimingTestbed& testbed, std::optional<int> partitionSize, const TuneOptions& options,
                      const ProgressLog& progress);

// Searches for the variables that make all-to-all fastest. It returns only those that beat NCCL's defaults twice. It
// leaves alone what `environment` sets.
measure::Variables findVariables(measure::TimingTestbed& testbed, const Environment& environment,
                                 const TuneOptions& options, const ProgressLog& progress);

}  // namespace braid::tune
