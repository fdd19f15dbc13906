// `braid tune`: what the user asked of it, and its entry point.
#pragma once

#include "cli/measure/job.h"
#include "tuner/choice.h"

namespace braid::tune {

struct TuneOptions : measure::JobOptions {
  std::string output = "braid-profile.toml";
  std::string plot;   // empty: none
  std::string check;  // a profile to judge, instead of making one
  bool json = false;

  std::vector<tuner::Op> ops{tuner::Op::kAllReduce, tuner::Op::kAllGather, tuner::Op::kReduceScatter,
                             tuner::Op::kBroadcast, tuner::Op::kReduce,    tuner::Op::kAllToAll};
};

// Where a new profile's gain is plotted, beside the plot of its curves.
std::string gainPlotOf(const std::string& plot);

// Returns the status to exit with.
int run(const TuneOptions& options);

}  // namespace braid::tune
