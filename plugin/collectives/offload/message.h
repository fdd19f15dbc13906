#pragma once

#include <cstddef>

namespace braid::offload {

// As ncclSend or ncclRecv: those between two ranks match in order, and have one size at both ends.
struct P2pMessage {
  bool sends;
  int peer;
  std::byte* data;
  size_t bytes;
};

// A message up to this size is eager: its sender never waits for the receiver's call.
inline constexpr size_t kMostEagerBytes = 64 << 10;

}  // namespace braid::offload
