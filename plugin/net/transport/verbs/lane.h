#pragma once

#include "common/event_loop.h"
#include "net/transport/verbs/queue_pair.h"
#include "net/transport/verbs/wire.h"

namespace braid::verbs {

// A verbs route has no control lane, so the queue pair for flushes takes that index.
inline constexpr uint32_t kFlushLane = kControlLane;

// A queue pair, and what a VerbsTransport keeps with it.
struct VerbsLane final : Lane {
  // The send queue has room for these beside its slices. Control writes are CTS messages, credit and control messages.
  static constexpr uint32_t kControlWrites = 96;
  static constexpr uint32_t kPings = 24;  // they may be lost one after another
  // A slice takes at most its position, a plain write and its immediate.
  static constexpr uint32_t kRequestsPerSlice = 3;

  VerbsLane(const Port& port, const QueuePair::Config& config, const NcclSettings& nccl)
      : queuePair(port, config, nccl) {}

  // Only a route's first lane has these. The receiver fills its ring, and writes from there into the sender's.
  OwnPages<CtsRing> ring;
  Owned<ibv_mr> ringRegion;
  RemoteAddress peerRing;
  std::unique_ptr<VerbsLane> loopback;  // connected to itself, for flushes

  QueuePair queuePair;
  RemoteAddress peerScratch;  // the target of empty writes, for NICs that check the key even of those

  uint32_t controlSent = 0;
  uint32_t controlOut = 0;
  uint32_t pingsOut = 0;
  uint32_t acknowledged = 0;
  bool unsignalledTail = false;       // no completion will follow its last request
  bool postFailed = false;            // the NIC did not take a post, so no later one may overtake that
  std::optional<Immediate> position;  // that has come ahead of the next slice
};

using VerbsLanes = std::vector<std::unique_ptr<VerbsLane>>;

// What one end tells the other of its new lanes.
struct LanesInfo {
  PortAddress port;
  RemoteAddress scratch;
  RemoteAddress ring;  // for CTS messages, with the sender's first lane
  std::vector<QueuePairInfo> queuePairs;
};

// Makes a route's lanes from the index `first` on. It makes fewer if the NIC runs out, and throws only if that leaves
// none.
VerbsLanes makeLanes(End end, const Port& port, uint32_t first, uint32_t count, const NcclSettings& nccl);

LanesInfo describe(const VerbsLanes& lanes, const PortAddress& port);

// Drops the lanes that the peer has no match for. It may block for seconds, and retries for `patience`.
void connectLanes(VerbsLanes& lanes, const Path& path, const LanesInfo& remote, Duration patience);

// Gives a receiver's first lane its loopback. It may block.
void addLoopback(VerbsLane& lane, Path path, const NcclSettings& nccl, Duration patience);

// Stops the lanes now, and destroys them on another thread: Soft-RoCE waits there for packets that wait for ARP.
void discard(VerbsLanes lanes, EventLoop& loop);

}  // namespace braid::verbs
