#include "net/cm/acceptor.h"

#include <algorithm>

#include "net/transport/tcp/transport.h"

namespace braid {
namespace {

// No search for routes comes near this.
constexpr size_t kMostUncommittedLanes = 1024;
constexpr auto kListeningCheck = std::chrono::milliseconds(200);

}  // namespace

// The handshake.

Task<> Acceptor::onFirstStream(tcp::Socket socket) {
  Channel channel(manager.loop, std::move(socket), kHandshakeSilence);
  bool ours = false;  // a connector may open several first streams, and goes on with one
  try {
    HostInfo introduced = co_await channel.receive<HostInfo>();
    if (std::exchange(claimed_, true)) throw Error(Fault::kUsage, "this handle has been used already");
    ours = true;
    theirs = std::move(introduced);
    co_await handshake(channel);
  } catch (const std::exception& caught) {
    const Error error = Error::from(caught);
    channel.refuse(error);
    if (!ours) co_return;
    uncommitted_.clear();
    abandon(error.within("accepting " + theirs.host));
  }
}

Task<> Acceptor::handshake(Channel& channel) {
  // NCCL never compares its ranks' choices, and hangs or corrupts data if they differ.
  if (mine.tunerDigest != theirs.tunerDigest) {
    throw Error(Fault::kUsage,
                "the ranks are tuned differently: {} has the digest {} and {} has {}; give all ranks the same "
                "BRAID_PROFILE, NCCL_TUNER_CONFIG_FILE, BRAID_PARTITION_SIZE and NCCL_ENV_PLUGIN, and the same files",
                mine.host, mine.tunerDigest, theirs.host, theirs.tunerDigest);
  }
  manager.shareCores();
  mine.extraLanes = reserveLanes(mine.hasRdma() && theirs.hasRdma(), theirs.extraLanes, theirs.lanesWereSet);
  co_await channel.send(mine);

  Channel::Frame frame = co_await channel.receiveAny();
  while (frame.type == MessageType::kLaneRequest) {
    LaneRequest request = frame.as<LaneRequest>();
    co_await onLaneRequest(channel, request);
    frame = co_await channel.receiveAny();
  }
  accept(frame.as<Commit>(), channel.socket().peerAddress().address);
  channel.sendAtOnce(Ready{});

  // Up to 2.26, NCCL dials several listeners for one shared connection and keeps whichever is ready first. Accepting
  // only what it has taken makes both ends keep the same one.
  for (std::array<std::byte, 1> taken; channel.socket().receive(taken) == 0;) {
    if (!listening_) throw Error(Fault::kRemote, "the listener was closed");
    co_await manager.loop.readable(channel.socket().fd(), manager.loop.now() + kListeningCheck);
  }
  handOver(channel.release());
  setEstablished();
}

void Acceptor::accept(Commit agreed, const Address& reached) {
  std::set<Pair> seen;
  bool hasIp = false;
  for (auto& [pair, lanes] : agreed.routes) {
    pair = checked(pair);
    const uint32_t route = routes.size();
    const bool misplaced = isRdma(pair) && (hasIp || route >= kMaxMainRoutes);
    if (misplaced || !seen.insert(pair).second || (lanes != 0 && !has(lanes, 0)))
      throw Error(Fault::kRemote, "the peer committed to routes that no connection can have");
    hasIp |= !isRdma(pair);
    RouteConfig& config = routes.emplace_back(configOf(pair));
    config.role = isRdma(pair) == isRdma(agreed.routes.front().pair) ? RouteRole::kPrimary : RouteRole::kFallback;
    config.startsOpen = lanes != 0;
    config.onStandby = lanes == 0;
    if (lanes != 0) config.shared->health.onProven(manager.loop.now());
    for (uint32_t lane = 0; lane <= kControlLane; ++lane) {
      if (!has(lanes, lane)) continue;
      auto opened = uncommitted_.extract({pair, lane});
      if (!opened) throw Error(Fault::kRemote, "the peer committed to a lane that it had not opened");
      events.push(LaneOpened{{route, lane}, std::move(opened.mapped())});
    }
  }
  if (hasIp && mine.forbidsTcp) throw Error(Fault::kUsage, "BRAID_TRANSPORT=verbs forbids TCP");
  uncommitted_.clear();
  commit(agreed, reached);
}

// Also turns the pair round, so that its `local` is this host's.
Pair Acceptor::checked(Pair connectors) const {
  const Pair pair{connectors.remote, connectors.local};
  if (pair.local >= mine.endpoints.size() || pair.remote >= theirs.endpoints.size() ||
      mine.endpoints[pair.local].link != theirs.endpoints[pair.remote].link) {
    throw Error(Fault::kRemote, "the peer offered a route between endpoints that don't exist or don't match");
  }
  return pair;
}

// Lanes, before the Commit and after it.

Task<> Acceptor::onLaneRequest(Channel& channel, LaneRequest& request) {
  for (LaneRequest::OnRoute& asked : request.routes) {
    asked.pair = checked(asked.pair);
    const bool rdma = isRdma(asked.pair);
    const bool alone = request.routes.size() == 1 && asked.queuePairs.size() <= 1;
    if (rdma == asked.queuePairs.empty() || (!alone && (isCommitted() || !rdma)))
      throw Error(Fault::kRemote, "the peer offered lanes that don't fit their route");
  }
  const LaneRequest::OnRoute& first = request.routes.front();
  // Until the Commit, the handshake's reservation covers the lanes.
  const Booking booking = isCommitted() ? book(idOf(first), request.vital) : Booking::kAgain;
  if (booking == Booking::kRefused) throw Error(Fault::kSystem, "no lane can be spared");
  try {
    if (isRdma(first.pair)) co_return co_await acceptQueuePairs(channel, request);
    deliver(first, first.firstLane, [&] {
      channel.sendAtOnce(Ready{});
      return std::make_unique<tcp::TcpLane>(channel.release());
    });
  } catch (const std::exception&) {
    if (booking == Booking::kNew) unbook(idOf(first));
    throw;
  }
}

Task<> Acceptor::acceptQueuePairs(Channel& channel, const LaneRequest& request) {
  const bool isLater = isCommitted();
  LaneReply reply;
  reply.routes.resize(request.routes.size());
  std::vector<Task<verbs::VerbsLanes>> connecting;
  for (size_t i = 0; i < request.routes.size(); ++i)
    connecting.push_back(connectQueuePairs(request, request.routes[i], reply.routes[i]));
  std::vector<verbs::VerbsLanes> connected;
  connected.reserve(connecting.size());
  for (auto& task : connecting) connected.push_back(co_await task);
  co_await channel.send(reply);
  if (isLater && connected.front().empty()) throw Error(Fault::kSystem, "no queue pair could be connected");
  // The peer now probes them. It says which have worked with this message, or in the Commit.
  if (isLater) co_await channel.receive<Ready>();
  for (size_t i = 0; i < connected.size(); ++i) {
    uint32_t lane = request.routes[i].firstLane;
    for (auto& made : connected[i]) deliver(request.routes[i], lane++, [&] { return std::move(made); });
  }
  if (isLater) channel.sendAtOnce(Ready{});
}

// If this fails, it returns no lanes and `reply` says why.
Task<verbs::VerbsLanes> Acceptor::connectQueuePairs(const LaneRequest& request, const LaneRequest::OnRoute& asked,
                                                    LaneReply::ForRoute& reply) {
  const Host& host = manager.host;
  const verbs::Port& port = host.portOf(asked.pair.local);
  verbs::Path path = pathOf(asked.pair, request);
  if (host.nccl.ctsTrafficClass >= 0) path.trafficClass = host.nccl.ctsTrafficClass;
  const bool needsFlush = asked.firstLane == 0 && !mine.endpoints[asked.pair.local].far &&
                          host.hasGpuDirect(host.endpoints()[asked.pair.local].rail);
  // Later on, the sender tries again by itself, with a new lane.
  const Duration patience = isCommitted() ? Duration{} : manager.resolveTimeout(request.routes.size());
  const auto route = isCommitted() ? std::optional(idOf(asked).route) : std::nullopt;
  verbs::VerbsLanes lanes;
  const std::function<void()> connect = [&] {
    if (route) registry->include(*route);
    lanes = verbs::makeLanes(End::kReceiver, port, asked.firstLane, asked.queuePairs.size(), host.nccl);
    lanes.front()->peerRing = asked.ring;
    verbs::connectLanes(lanes, path, asked.queuePairs, patience);
    if (needsFlush) verbs::addLoopback(*lanes.front(), path, host.nccl, patience);
  };
  try {
    if (!host.statusOf(asked.pair.local).up) throw Error(Fault::kRemote, "its link is down");
    co_await manager.loop.offload(connect);
    reply = {verbs::describe(lanes), port.nic->scratch()};
  } catch (const Error& error) {
    reply.failure = {error.fault(), error.what()};
    lanes.clear();
  }
  co_return lanes;
}

LaneId Acceptor::idOf(const LaneRequest::OnRoute& asked) const {
  const auto found = std::ranges::find(pairs_, asked.pair);
  if (found == pairs_.end()) throw Error(Fault::kRemote, "the peer offered a lane for a route that is not there");
  return {static_cast<uint32_t>(found - pairs_.begin()), asked.firstLane, asked.generation};
}

// The comm has the lane before the sender learns that it may use it.
void Acceptor::deliver(const LaneRequest::OnRoute& asked, uint32_t lane,
                       const std::function<std::unique_ptr<Lane>()>& make) {
  if (isCommitted()) {
    const LaneId id{idOf(asked).route, lane, asked.generation};
    if (events.pushWith([&] { return LaneOpened{id, make()}; })) return;
  } else if (!events.isClosed() && uncommitted_.size() < kMostUncommittedLanes) {
    uncommitted_[{asked.pair, lane}] = make();
    return;
  }
  throw Error(Fault::kRemote, "the connection has stopped");
}

}  // namespace braid
