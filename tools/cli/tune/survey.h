// Measures the tables of a profile: every method that NCCL offers, on the job and on smaller communicators within it.
#pragma once

#include <functional>

#include "cli/tune/options.h"
#include "cli/tune/stand.h"

namespace braid::tune {

using Progress = std::function<void(const std::string& line)>;

// The tables of one collective on the stand's present communicator, which has `shape`.
std::vector<tuner::Table> surveyOp(Stand& stand, const tuner::Shape& shape, tuner::Op op, const Options& options);

// NCCL's all-to-all and the collective library's `schedules`, in turns, on the same.
std::vector<tuner::Table> surveyAllToAll(Stand& stand, const tuner::Shape& shape,
                                         std::span<const std::string> schedules, const Options& options);

// The members of each communicator worth measuring, beginning with the whole job.
std::vector<std::vector<int>> planCommunicators(const tuner::Layout& job, std::optional<int> partitionSize);

// A profile with tables, but no curves yet.
tuner::Profile survey(Stand& stand, std::optional<int> partitionSize, const Options& options, const Progress& progress);

}  // namespace braid::tune
