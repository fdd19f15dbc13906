#pragma once

#include <string>
#include <vector>

#include "common/net_client.h"
#include "common/one_sided.h"

namespace braid::offload {

// The engine's way into Braid's net plugin, which it shares with NCCL or any other user.
class PluginNetwork {
 public:
  struct Nic {
    int device;
    std::string pciPath;  // empty if it is virtual
    bool peerMemory;
    bool dmaBuf;
  };

  PluginNetwork(const driver::NetClient& plugin, int rank);
  ~PluginNetwork();
  PluginNetwork(const PluginNetwork&) = delete;
  PluginNetwork& operator=(const PluginNetwork&) = delete;

  // Peers take these in turn. At first they are all that the plugin has, less the fused ones.
  const std::vector<Nic>& nics() const { return nics_; }
  // Before any connection: keeps those that share the most of their PCI path with this one.
  void keepNearest(const std::string& pciPath);
  const Nic& nicFor(int peer) const { return nics_[(rank_ + peer) % nics_.size()]; }

  // On those NICs. It must go before this does.
  rma::OwnOneSided openGroup() const;

 private:
  void findNics();

  driver::NetClient plugin_;
  const int rank_;
  std::vector<Nic> nics_;
};

}  // namespace braid::offload
