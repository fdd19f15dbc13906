// Two hosts with two simulated RDMA NICs each, in virtual time.
#pragma once

#include <simnetwork.h>

#include <cstdlib>

#include "common/clock.h"
#include "common/environment.h"
#include "common/log.h"
#include "switchboard.h"
#include "target.h"

namespace braid::fuzz {

class SimulatedHosts final : public Clock {
 public:
  static constexpr int kNics = 2;

  SimulatedHosts() {
    setenv("SIMVERBS_QUIET", "1", /*overwrite=*/0);
    network = sim::Network::make({.nicsPerHost = kNics, .maxCompletions = 1023});
  }

  Time now() const override { return Time(std::chrono::hours(1) + network->clock()); }
  void pass(Duration time) const { network->advanceTo(network->clock() + time); }

  // The next engine to be made is this host's, with these settings.
  Environment enter(int host, Environment::Variables variables) const {
    const std::array<sim::NicId, kNics> nics{{{host, 0}, {host, 1}}};
    network->startProcess(nics);
    variables.insert({{"BRAID_VERBS_LIBRARY", SIMVERBS_LIBRARY},
                      {"BRAID_SYSFS_ROOT", "/dev/null"},
                      {"BRAID_TCP_WORKERS", "0"},
                      {"NCCL_SOCKET_IFNAME", "lo"},
                      {"NCCL_SOCKET_FAMILY", "AF_INET"}});
    return Environment(std::move(variables));
  }

  static void log(Severity /*severity*/, const std::string& line) { requireText(line); }

  Switchboard switchboard;
  std::unique_ptr<sim::Network> network;
};

}  // namespace braid::fuzz
