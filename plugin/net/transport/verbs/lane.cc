#include "net/transport/verbs/lane.h"

#include "common/error.h"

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

// A flap may have moved the address in the GID table.
Path withCurrentGid(Path path, const Port& port) {
  path.gidIndex = locateGid(port, path.gidIndex, path.localGid);
  return path;
}

}  // namespace

VerbsLanes makeLanes(End end, const Port& port, uint32_t first, uint32_t count, const NcclSettings& nccl) {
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

void connectLanes(VerbsLanes& lanes, Path path, std::span<const QueuePairInfo> remote, Duration patience) {
  const Time deadline = std::chrono::steady_clock::now() + patience;
  path = withCurrentGid(path, lanes.front()->queuePair.port());
  lanes.resize(std::min(lanes.size(), remote.size()));
  for (size_t lane = 0; lane < lanes.size(); ++lane) lanes[lane]->queuePair.connect(path, remote[lane], deadline);
}

void addLoopback(VerbsLane& lane, Path path, const NcclSettings& nccl, Duration patience) {
  const Port& port = lane.queuePair.port();
  lane.loopback = std::make_unique<VerbsLane>(port, QueuePair::Config{kMaxReceives, 0, IBV_ACCESS_REMOTE_READ}, nccl);
  path.remoteGid = path.localGid;
  path.remoteLid = port.attributes.lid;
  QueuePair& self = lane.loopback->queuePair;
  self.connect(withCurrentGid(path, port), {self.info().number, self.info().psn},
               std::chrono::steady_clock::now() + patience);
}

std::vector<QueuePairInfo> describe(const VerbsLanes& lanes) {
  std::vector<QueuePairInfo> all;
  for (const auto& lane : lanes) all.push_back(lane->queuePair.info());
  return all;
}

void discard(VerbsLanes lanes, EventLoop& loop) {
  if (lanes.empty()) return;
  for (const auto& lane : lanes) lane->queuePair.stop();
  loop.spawnBlocking([held = std::make_shared<VerbsLanes>(std::move(lanes))] { held->clear(); });
}

}  // namespace braid::verbs
