#include "net/transport/verbs/lane.h"

#include "common/error.h"
#include "common/topology/numa.h"

namespace braid::verbs {
namespace {

// These count only on a NIC that has no shared receive queues.
constexpr uint32_t kSliceReceives = 128;
constexpr uint32_t kGrantReceives = 64;

QueuePair::Config configOf(End end, uint32_t lane) {
  const uint32_t others = VerbsLane::kPings + (lane == 0 ? VerbsLane::kControlWrites : 0);
  if (end == End::kReceiver) return {others, kSliceReceives, IBV_ACCESS_REMOTE_WRITE};
  return {kMaxSlicesPerLane * VerbsLane::kRequestsPerSlice + others, lane == 0 ? kGrantReceives : 0,
          IBV_ACCESS_REMOTE_WRITE, /*sendsPayload=*/true};
}

}  // namespace

VerbsLanes makeLanes(End end, const Port& port, uint32_t first, uint32_t count, const NcclSettings& nccl) {
  const PreferredNode nearNic(port.numaNode);  // NCCL sets a thread's affinity only after Braid has started its own
  std::unique_lock inARow(port.nic->makingSenders, std::defer_lock);
  if (end == End::kSender && port.rail.link == Link::kRoce) inARow.lock();
  VerbsLanes lanes;
  try {
    while (lanes.size() < count)
      lanes.push_back(std::make_unique<VerbsLane>(port, configOf(end, first + lanes.size()), nccl));
  } catch (const Error&) {
    if (lanes.empty()) throw;
  }
  if (first != 0) return lanes;
  VerbsLane& lane = *lanes.front();
  const int access = IBV_ACCESS_LOCAL_WRITE | (end == End::kSender ? IBV_ACCESS_REMOTE_WRITE : 0);
  lane.ring = makeOnOwnPages<CtsRing>();
  lane.ringRegion = port.nic->registerOrdered(lane.ring.get(), sizeof(CtsRing), access);
  return lanes;
}

LanesInfo describe(const VerbsLanes& lanes, const PortAddress& port) {
  const VerbsLane& first = *lanes.front();
  LanesInfo info{port, first.queuePair.port().nic->scratch()};
  if (first.ring) info.ring = {reinterpret_cast<uintptr_t>(first.ring.get()), first.ringRegion->rkey};
  for (const auto& lane : lanes) info.queuePairs.push_back(lane->queuePair.info());
  return info;
}

void connectLanes(VerbsLanes& lanes, const Path& path, const LanesInfo& remote, Duration patience) {
  if (path.local.gid.isV4() != path.remote.gid.isV4()) {
    throw Error(Fault::kRemote, "the GIDs {} and {} are of different families; check NCCL_IB_ADDR_FAMILY",
                path.local.gid.toString(), path.remote.gid.toString());
  }
  const Time deadline = std::chrono::steady_clock::now() + patience;
  lanes.resize(std::min(lanes.size(), remote.queuePairs.size()));
  lanes.front()->peerRing = remote.ring;
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    lanes[lane]->peerScratch = remote.scratch;
    lanes[lane]->queuePair.connect(path, remote.queuePairs[lane], deadline);
  }
}

void addLoopback(VerbsLane& lane, Path path, const NcclSettings& nccl, Duration patience) {
  const Port& port = lane.queuePair.port();
  lane.loopback = std::make_unique<VerbsLane>(port, QueuePair::Config{kMaxReceives, 0, IBV_ACCESS_REMOTE_READ}, nccl);
  lane.loopback->peerScratch = port.nic->scratch();
  path.remote = path.local;
  QueuePair& self = lane.loopback->queuePair;
  self.connect(path, {self.info().number, self.info().psn}, std::chrono::steady_clock::now() + patience);
}

void discard(VerbsLanes lanes, EventLoop& loop) {
  if (lanes.empty()) return;
  for (const auto& lane : lanes) lane->queuePair.stop();
  loop.spawnBlocking([held = std::make_shared<VerbsLanes>(std::move(lanes))] { held->clear(); });
}

}  // namespace braid::verbs
