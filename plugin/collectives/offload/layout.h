// The sizes of one rank's engine, and the places of its slots.
#pragma once

#include "collectives/offload/message.h"
#include "common/clock.h"
#include "common/settings.h"

namespace braid::offload {

inline constexpr uint64_t kPlanes = 2;

constexpr bool isEager(size_t bytes) { return bytes <= kMostEagerBytes; }

struct EngineLayout {
  static EngineLayout of(int rank, int ranks, const Settings& settings, const Environment& environment);

  // The planes' window has, for each peer, two slots to send from and two that the peer writes.
  size_t planeBytes() const { return 2 * kPlanes * slotBytes * ranks; }
  size_t sendSlot(int peer, uint64_t plane) const { return (2 * kPlanes * peer + plane) * slotBytes; }
  size_t receiveSlot(int source, uint64_t plane) const { return sendSlot(source, kPlanes + plane); }

  // For a message of so many bytes.
  size_t passBytes(size_t bytes) const { return isEager(bytes) ? kMostEagerBytes : slotBytes; }
  uint64_t passesFor(size_t bytes) const { return isEager(bytes) ? 1 : (bytes - 1) / slotBytes + 1; }

  int rank;
  int ranks;
  int workers;
  size_t slotBytes;  // equal on all ranks
  Duration timeout;
};

// Where messages lie between the caller's buffers and the network.
struct Slots {
  static size_t eagerBytes(const EngineLayout& layout) { return 2 * kMostEagerBytes * layout.ranks; }

  std::byte* toSendFrom(const EngineLayout& layout, int peer, size_t messageBytes, uint64_t slot) const {
    return isEager(messageBytes) ? eager + 2 * kMostEagerBytes * peer : planes + layout.sendSlot(peer, slot);
  }
  std::byte* toReceiveEagerIn(int source) const { return eager + kMostEagerBytes * (2 * source + 1); }

  std::byte* planes;
  std::byte* eager;  // host memory, whatever the planes are
};

}  // namespace braid::offload
