// The process that --hosts starts on each host. It starts that host's ranks, tells the coordinator how each one ends,
// and kills them when its socket to the coordinator closes. It never loads the plugin.
#pragma once

#include <string_view>

#include "cli/bench/hosts.h"
#include "cli/bench/options.h"
#include "cli/ranks/rendezvous.h"
#include "common/environment.h"

namespace braid::bench {

// This is all that an agent is told. It comes through the launcher, which the host trusts, and never from a socket,
// because it decides what code the ranks load.
struct AgentConfig {
  std::string job;
  std::vector<ranks::ListenAddress> addresses;
  std::vector<HostEntry> hosts;  // the agent's own, or with srun all of them
  int ranks = 0;
  int64_t timeoutNs = 0;
  std::string directory;
  std::vector<std::string> arguments;
  std::vector<std::string> variables;  // NAME=VALUE
  std::vector<RankSetting> settings;

  // At the rendezvous the coordinator is number 0. The ranks follow, and then the agents.
  static int numberOfRank(int rank) { return 1 + rank; }
  int numberOfAgent(const HostEntry& host) const { return 1 + ranks + host.index; }

  void fields(auto& visit) {
    visit(job, addresses, hosts, ranks, timeoutNs, directory, arguments, variables, settings);
  }
};

// What an agent says when one of its ranks ends.
struct RankEnd {
  int rank;
  std::string how;  // empty for a clean exit

  void fields(auto& visit) { visit(rank, how); }
};

// One word of hexadecimal digits, in which no shell and no launcher can find a meaning.
std::string packConfig(const AgentConfig& config);
// Throws if another version of Braid packed it.
AgentConfig unpackConfig(std::string_view word);

// NCCL_*, BRAID_* and LD_LIBRARY_PATH, then each of `exports`, which are NAME or NAME=VALUE.
std::vector<std::string> variablesToForward(const Environment::Variables& environment,
                                            const std::vector<std::string>& exports);

// Returns the exit status.
int runHostAgent(std::string_view packedConfig);

}  // namespace braid::bench
