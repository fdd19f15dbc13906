#pragma once

#include <array>
#include <span>
#include <vector>

#include "common/address.h"

namespace braid {

using Secret = std::array<std::byte, 16>;

// The first bytes of a handle, and of each direction of a stream. They stay the same in all versions.
struct Signature {
  static Signature ours();
  bool isBraid() const { return magic == ours().magic; }

  std::array<char, 6> magic;
  uint16_t version;
};

// What a listener tells its one peer, through NCCL.
//
//   bytes 0-5 "BRAID\0", 6-7 the protocol version, 8-23 the secret, 24 the number of addresses,
//   then for each: 4 or 6, the port (2 bytes), and the address (4 or 16). Numbers are little-endian.
struct Handle {
  static constexpr size_t kBytes = 128;

  // Leaves out the addresses that don't fit.
  void store(std::span<std::byte, kBytes> bytes) const;

  // Throws for another plugin's handle, or another version's.
  static Handle load(std::span<const std::byte, kBytes> bytes);

  Secret secret{};
  std::vector<SocketAddress> addresses;  // the best first
};

}  // namespace braid
