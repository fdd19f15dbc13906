#pragma once

#include <string>
#include <vector>

#include "collectives/offload/network.h"
#include "common/net_client.h"

namespace braid::offload {

// The engine's connections, on a net plugin that it shares with NCCL or any other user.
class PluginNetwork final : public OffloadNetwork {
 public:
  struct Nic {
    int device;
    std::string pciPath;  // empty if it is virtual
    bool peerMemory;
    bool dmaBuf;
  };

  PluginNetwork(const driver::NetClient& plugin, int rank);
  ~PluginNetwork() override;
  PluginNetwork(const PluginNetwork&) = delete;
  PluginNetwork& operator=(const PluginNetwork&) = delete;

  // Peers take these in turn. At first they are all that the plugin has, less the fused ones.
  const std::vector<Nic>& nics() const { return nics_; }
  // Before any connection: keeps those that share the most of their PCI path with this one.
  void keepNearest(const std::string& pciPath);
  const Nic& nicFor(int peer) const { return nics_[(rank_ + peer) % nics_.size()]; }

  void* listen(int peer, Handle& handle) override;
  void* connect(int peer, Handle& handle) override;
  void* accept(void* listener) override;
  void closeListener(void* listener) noexcept override;
  void close(void* connection, bool sends) noexcept override;
  void* registerMemory(void* connection, const BufferRange& region) override;
  void deregisterMemory(void* connection, void* registration) noexcept override;
  void* send(void* connection, const Buffer& message) override;
  void* receive(void* connection, const Buffer& room) override;
  void* flush(void* connection, const Buffer& arrived) override;
  std::optional<size_t> test(void* request) override;

 private:
  void findNics();

  driver::NetClient plugin_;
  const int rank_;
  std::vector<Nic> nics_;
};

}  // namespace braid::offload
