// Runs `braid bench`. The coordinator is the process that the user started, or that a launcher started as rank 0. It
// never loads the plugin: each rank is another process, so the coordinator outlives any crash or hang and can name it.
#pragma once

#include "cli/bench/options.h"

namespace braid::bench {

// Returns the exit status, or becomes a rank if a launcher started this process as one. Throws on a bad flag.
int run(const BenchOptions& options, const std::vector<std::string>& arguments);

}  // namespace braid::bench
