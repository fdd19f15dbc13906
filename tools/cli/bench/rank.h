// The life of one rank: the only kind of process that loads the plugin.
#pragma once

#include "cli/bench/options.h"
#include "common/descriptor.h"
#include "common/environment.h"

namespace braid::bench {

// Returns the exit status. `socket` leads to the coordinator.
int runRank(const BenchOptions& options, int rank, int ranks, Descriptor socket);

// What it takes to become a rank. Ranks are fresh executions, so that --rank-env can set the loader's variables too.
struct RankCommand {
  std::vector<std::string> arguments;  // this process's own
  Environment::Variables environment;
  std::vector<RankSetting> settings;

  // Replaces this process with rank `rank` of `ranks`, which reaches the coordinator through `socket`.
  [[noreturn]] void execute(int rank, int ranks, const Descriptor& socket) const;
};

}  // namespace braid::bench
