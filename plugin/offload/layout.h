// The sizes of one rank's engine, and the places of its slots.
#pragma once

#include "base/clock.h"
#include "base/settings.h"

namespace braid::offload {

inline constexpr uint64_t kPlanes = 2;

struct Layout {
  static Layout of(int rank, int ranks, const Settings& settings, const Environment& environment);

  // The planes' window has, for each peer, two slots to send from and two that the peer writes.
  size_t planeBytes() const { return 2 * kPlanes * slotBytes * ranks; }
  size_t sendSlot(int peer, uint64_t plane) const { return (2 * kPlanes * peer + plane) * slotBytes; }
  size_t receiveSlot(int source, uint64_t plane) const { return sendSlot(source, kPlanes + plane); }

  uint64_t passesFor(size_t bytes) const { return bytes == 0 ? 1 : (bytes - 1) / slotBytes + 1; }

  int rank;
  int ranks;
  int workers;
  size_t slotBytes;  // equal on all ranks
  Duration timeout;
};

}  // namespace braid::offload
