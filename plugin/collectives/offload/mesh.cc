#include "collectives/offload/mesh.h"

#include <utility>

#include "common/error.h"

namespace braid::offload {

std::vector<OffloadNetwork::Handle> Mesh::listen() {
  std::vector<OffloadNetwork::Handle> handles(ranks());
  for (int peer = 0; peer < ranks(); ++peer) listeners_[peer] = network_.listen(peer, handles[peer]);
  return handles;
}

std::optional<int> Mesh::connect(std::span<OffloadNetwork::Handle> handles) {
  std::optional<int> missing;
  for (int peer = 0; peer < ranks(); ++peer) {
    auto& [out, in] = connections_[peer];
    try {
      if (out == nullptr) out = network_.connect(peer, handles[peer]);
      if (in == nullptr) in = network_.accept(listeners_[peer]);
    } catch (const Error& error) {
      throw error.within(text("connecting with rank {}", peer));
    }
    if (in != nullptr) listeners_[peer] = nullptr;
    if (out == nullptr || in == nullptr) missing = peer;
  }
  return missing;
}

void Mesh::close() noexcept {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  for (int peer = 0; peer < ranks(); ++peer) {
    const auto [out, in] = std::exchange(connections_[peer], {});
    if (listeners_[peer] != nullptr) network_.closeListener(std::exchange(listeners_[peer], nullptr));
    if (out != nullptr) network_.close(out, true);
    if (in != nullptr) network_.close(in, false);
  }
}

std::vector<HandlePair> Mesh::registerMemory(const BufferRange& region) const {
  const std::lock_guard lock(mutex_);
  std::vector<HandlePair> registrations(ranks());
  try {
    for (int peer = 0; peer < ranks() && region.bytes != 0 && !closed_; ++peer) {
      registrations[peer].out = network_.registerMemory(connections_[peer].out, region);
      registrations[peer].in = network_.registerMemory(connections_[peer].in, region);
    }
  } catch (...) {
    release(registrations);
    throw;
  }
  return registrations;
}

void Mesh::deregisterMemory(std::span<const HandlePair> registrations) const noexcept {
  const std::lock_guard lock(mutex_);
  if (!closed_) release(registrations);
}

void Mesh::release(std::span<const HandlePair> registrations) const noexcept {
  for (int peer = 0; peer < ranks(); ++peer) {
    const auto [out, in] = registrations[peer];
    if (out != nullptr) network_.deregisterMemory(connections_[peer].out, out);
    if (in != nullptr) network_.deregisterMemory(connections_[peer].in, in);
  }
}

}  // namespace braid::offload
