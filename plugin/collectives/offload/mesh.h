// A connection to and from every rank, this one too.
#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "collectives/offload/network.h"

namespace braid::offload {

// Something that each of a peer's two connections has.
struct HandlePair {
  void* out = nullptr;
  void* in = nullptr;
};

class Mesh {
 public:
  Mesh(OffloadNetwork& network, int ranks) : network_(network), listeners_(ranks), connections_(ranks) {}
  ~Mesh() { close(); }
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;

  // A handle for each rank to connect with.
  std::vector<OffloadNetwork::Handle> listen();
  // Takes each rank's handle for this one. Call it until it returns no rank that is still missing.
  std::optional<int> connect(std::span<OffloadNetwork::Handle> handles);
  // After this, no NIC touches any memory that was registered. It may run beside a registration.
  void close() noexcept;

  OffloadNetwork& network() const { return network_; }
  int ranks() const { return static_cast<int>(connections_.size()); }
  HandlePair connections(int peer) const { return connections_[peer]; }

  // By peer. If it throws, nothing stays registered.
  std::vector<HandlePair> registerMemory(const BufferRange& region) const;
  void deregisterMemory(std::span<const HandlePair> registrations) const noexcept;

 private:
  void release(std::span<const HandlePair> registrations) const noexcept;

  OffloadNetwork& network_;
  mutable std::mutex mutex_;
  bool closed_ = false;
  std::vector<void*> listeners_;
  std::vector<HandlePair> connections_;
};

}  // namespace braid::offload
