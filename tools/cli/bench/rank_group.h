// A rank's place in the plugin's group for puts and signals.
#pragma once

#include "cli/bench/coordinator_client.h"
#include "collectives/offload/plugin_network.h"

namespace braid::bench {

class RankGroup {
 public:
  RankGroup(const driver::NetClient& plugin, int rank);

  // Returns the time that it took, without the wait for the peers' handles.
  std::chrono::nanoseconds connect(CoordinatorClient& coordinator, int ranks);

  const offload::PluginNetwork& network() const { return network_; }
  rma::OneSided& operator*() const { return *group_; }
  rma::OneSided* operator->() const { return group_.get(); }

 private:
  const int rank_;
  const offload::PluginNetwork network_;
  const rma::OwnOneSided group_ = network_.openGroup();
};

}  // namespace braid::bench
