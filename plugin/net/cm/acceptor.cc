#include "net/cm/acceptor.h"

#include <algorithm>

#include "net/transport/tcp/transport.h"

namespace braid {
namespace {

constexpr auto kListeningCheck = std::chrono::milliseconds(200);

}  // namespace

// The handshake. The connector may repeat it on other streams, if one breaks or is slow, and confirms on one of them.

Task<> Acceptor::onFirstStream(tcp::Socket socket) {
  Channel channel(manager.loop, std::move(socket), silenceAfter(lostStreams_));
  bool ours = false;
  try {
    HostInfo introduced = co_await channel.receive<HostInfo>();
    if (isSettled() || (claimed_ && introduced.connection != theirs.connection))
      throw Error(Fault::kUsage, "this handle has been used already");
    const Address reached = channel.socket().peerAddress().address;
    ours = true;
    ++firstStreams_;
    if (!std::exchange(claimed_, true)) meet(std::move(introduced), reached);
    co_await handshake(channel);
  } catch (const tcp::StreamError& error) {
    lostStreams_ += error.orderly ? 0 : 1;
    if (ours && error.outOfMemory) giveUp(error);
  } catch (const std::exception& caught) {
    channel.refuse(Error::from(caught));
    if (ours) giveUp(Error::from(caught));
  }
  channel.close();
  if (ours && --firstStreams_ == 0 && !std::exchange(asking_, true)) {
    co_await askConnector();
    asking_ = false;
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
  co_await channel.send(mine);
  const Commit agreed = co_await channel.receive<Commit>();
  if (!isCommitted()) accept(agreed);
  channel.sendAtOnce(Ready{});

  // Up to 2.26, NCCL dials several listeners for one shared connection and keeps whichever is ready first. Accepting
  // only what it has taken makes both ends keep the same one.
  for (bool spoken = false; !spoken;) {
    if (isSettled()) co_return;
    if (!listening_) throw Error(Fault::kRemote, "the listener was closed");
    spoken = co_await manager.loop.readable(channel.socket().fd(), manager.loop.now() + kListeningCheck);
  }
  const Confirm confirm = co_await channel.receive<Confirm>();
  if (isSettled()) co_return;
  check(confirm);
  handOver(channel.release(), confirm);
  setEstablished();
}

// No first stream is left. The connector may be opening another, have confirmed on one that broke, or have gone.
Task<> Acceptor::askConnector() {
  Time answeredAt = manager.loop.now();
  Time refusedAt = Time::max();
  for (Duration pause = kHedgeDelay;; pause = std::min<Duration>(2 * pause, kListeningCheck)) {
    co_await manager.loop.sleep(pause);
    if (firstStreams_ != 0 || isSettled()) co_return;
    if (!listening_) co_return giveUp({Fault::kRemote, "the listener was closed"});
    try {
      const Probe question;
      const ProbeReply reply = co_await askPeer(question);
      answeredAt = manager.loop.now();
      refusedAt = Time::max();
      if (reply.confirm.state == Confirm::kNotYet || !isCommitted() || firstStreams_ != 0 || isSettled()) continue;
      check(reply.confirm);
      if (reply.confirm.state == Confirm::kWithFirstStream && !isRdma(pairs_.front()))
        events.push(LaneFailed{reply.confirm.controlLane(), "the handshake's stream has broken"});
      co_return setEstablished();
    } catch (const Rejection& rejection) {
      refusedAt = std::min(refusedAt, manager.loop.now());
      if (firstStreams_ != 0 || (!rejection.byBraid && manager.loop.now() < refusedAt + kRefusalPatience)) continue;
      giveUp({Fault::kRemote, "the peer has given up or exited; see its log for the cause"});
    } catch (const Error& error) {
      if (firstStreams_ == 0 && manager.loop.now() >= answeredAt + manager.connectTimeout()) giveUp(error);
    }
  }
}

void Acceptor::giveUp(const Error& error) {
  if (!isSettled()) abandon(error.within("accepting " + theirs.host));
}

void Acceptor::accept(const Commit& agreed) {
  std::vector<Pair> pairs;
  for (const Pair connectors : agreed.routes) {
    const Pair pair{connectors.remote, connectors.local};
    if (pair.local >= mine.endpoints.size() || pair.remote >= theirs.endpoints.size() ||
        mine.endpoints[pair.local].link != theirs.endpoints[pair.remote].link) {
      throw Error(Fault::kRemote, "the peer offered a route between endpoints that don't exist or don't match");
    }
    const bool misplaced = isRdma(pair) && !pairs.empty() && (!isRdma(pairs.back()) || pairs.size() >= kMaxMainRoutes);
    if (misplaced || std::ranges::count(pairs, pair) != 0)
      throw Error(Fault::kRemote, "the peer committed to routes that no connection can have");
    if (!isRdma(pair) && mine.forbidsTcp) throw Error(Fault::kUsage, "BRAID_TRANSPORT=verbs forbids TCP");
    pairs.push_back(pair);
    routes.push_back(configOf(pair));
    routes.back().role = isRdma(pair) == isRdma(pairs.front()) ? RouteRole::kPrimary : RouteRole::kFallback;
  }
  commit(pairs);
}

void Acceptor::check(const Confirm& confirm) const {
  if (confirm.controlRoute >= routes.size()) throw Error(Fault::kRemote, "the peer wrote of a route that is not there");
}

// Lanes.

Task<> Acceptor::onLaneRequest(Channel& channel, const LaneRequest& request) {
  const LaneId& first = request.first;
  const size_t queuePairs = request.lanes.queuePairs.size();
  if (first.route >= pairs_.size() || isRdma(pairs_[first.route]) == (queuePairs == 0))
    throw Error(Fault::kRemote, "the peer offered lanes that don't fit their route");
  requireStaging(first.route);
  // One that the sender has given up must not displace the one that it is writing to.
  if (first.lane == kControlLane) {
    if (request.serial < controlLaneSerial_)
      throw Error(Fault::kRemote, "the peer offered a lane that it has replaced");
    controlLaneSerial_ = request.serial;
  }
  LaneReservation reservation(*this, first, std::max<size_t>(queuePairs, 1), request.vital, request.asked);
  if (reservation.lanes() == 0) throw Error(Fault::kSystem, "no lane can be spared");
  if (queuePairs != 0) co_return co_await acceptQueuePairs(channel, request, reservation);
  deliver(first, [&] {
    channel.sendAtOnce(Ready{});
    return std::make_unique<tcp::TcpLane>(channel.release());
  });
  reservation.keep(1);
  onOpened(first);
  // Only a comm asks for this, so the Confirm was lost.
  if (first.lane == kControlLane && !isSettled()) setEstablished();
}

Task<> Acceptor::acceptQueuePairs(Channel& channel, const LaneRequest& request, LaneReservation& reservation) {
  const Host& host = manager.host;
  LaneId id = request.first;
  const uint32_t endpoint = pairs_[id.route].local;
  const bool needsFlush =
      id.lane == 0 && !mine.endpoints[endpoint].far && host.hasGpuDirect(host.endpoints()[endpoint].rail);
  const Duration patience = resolvePatience();
  verbs::VerbsLanes lanes;
  LaneReply reply;
  const std::function<void()> connect = [&] {
    const verbs::LanesInfo here{locate(id.route)};
    verbs::Path path = request.pathFrom(here, request.lanes);
    if (host.nccl.ctsTrafficClass >= 0) path.trafficClass = host.nccl.ctsTrafficClass;
    lanes = makeQueuePairs(id, reservation.lanes());
    verbs::connectLanes(lanes, path, request.lanes, patience);
    if (needsFlush) verbs::addLoopback(*lanes.front(), path, host.nccl, patience);
    reply.lanes = verbs::describe(lanes, here.port);
  };
  try {
    if (!host.statusOf(endpoint).up) throw Error(Fault::kRemote, "its link is down");
    co_await manager.loop.offload(connect);
  } catch (const Error& error) {
    reply.failure = {error.fault(), error.what()};
  }
  try {
    co_await channel.send(reply);
    if (reply.lanes.queuePairs.empty()) co_return;

    // The peer now probes them, and says when they have worked.
    co_await channel.receive<Ready>();
    for (auto& lane : lanes) {
      deliver(id, [&] { return std::move(lane); });
      ++id.lane;
    }
  } catch (const Error&) {
    std::erase(lanes, nullptr);
    verbs::discard(std::move(lanes), manager.loop);
    throw;
  }
  reservation.keep(lanes.size());
  onOpened(request.first);
  channel.sendAtOnce(Ready{});
}

// The comm has the lane before the sender learns that it may use it.
void Acceptor::deliver(const LaneId& id, const std::function<std::unique_ptr<Lane>()>& make) {
  if (!events.pushWith([&] { return LaneOpened{id, make()}; }))
    throw Error(Fault::kRemote, "the connection has stopped");
}

}  // namespace braid
