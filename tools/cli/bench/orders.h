// All that a keeper is told. It comes through the launcher, which the host trusts, and never from a socket: it decides
// what code the ranks load.
#pragma once

#include "cli/bench/hosts.h"
#include "cli/bench/options.h"
#include "cli/ranks/rendezvous.h"
#include "common/environment.h"

namespace braid::bench {

struct Orders {
  std::string job;
  std::vector<ranks::Door> doors;
  std::vector<Host> hosts;  // the keeper's own, or with srun all of them
  int ranks = 0;
  int64_t timeoutNs = 0;
  std::string directory;
  std::vector<std::string> arguments;
  std::vector<std::string> variables;  // NAME=VALUE
  std::vector<RankSetting> settings;

  // At the rendezvous the coordinator is number 0. The ranks follow, and then the keepers.
  static int numberOfRank(int rank) { return 1 + rank; }
  int numberOfKeeper(const Host& host) const { return 1 + ranks + host.index; }

  void fields(auto& visit) { visit(job, doors, hosts, ranks, timeoutNs, directory, arguments, variables, settings); }
};

// What a keeper says when one of its ranks ends.
struct RankEnd {
  int rank;
  std::string how;  // empty for a clean exit

  void fields(auto& visit) { visit(rank, how); }
};

// One word of hexadecimal digits, in which no shell and no launcher can find a meaning.
std::string packOrders(const Orders& orders);
// Throws if another version of Braid packed it.
Orders unpackOrders(std::string_view word);

// NCCL_*, BRAID_* and LD_LIBRARY_PATH, then each of `exports`, which are NAME or NAME=VALUE.
std::vector<std::string> variablesToForward(const Environment::Variables& environment,
                                            const std::vector<std::string>& exports);

}  // namespace braid::bench
