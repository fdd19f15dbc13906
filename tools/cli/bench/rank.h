// The life of one rank: the only kind of process that loads the plugin.
#pragma once

#include "cli/bench/options.h"
#include "common/descriptor.h"

namespace braid::bench {

// Returns the exit status. `socket` leads to the coordinator.
int runRank(const Options& options, int rank, int ranks, Descriptor socket);

}  // namespace braid::bench
