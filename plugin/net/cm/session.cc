#include "net/cm/session.h"

#include <algorithm>

#include "net/transport/tcp/transport.h"
#include "net/transport/verbs/transport.h"

namespace braid {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostPeerAddresses = 8;
constexpr Duration kCallStagger = 20ms;
// One refusal may be a firewall's, so the other addresses get this long.
constexpr Duration kAfterRefusal = 200ms;
constexpr Duration kLivenessPatience = 1s;

}  // namespace

// The handshake's outcome.

bool Session::isEstablished() {
  const std::lock_guard lock(mutex_);
  if (failure_ && !established_) throw Error(*failure_);
  return established_;
}

void Session::fail(const Error& failure) {
  const std::lock_guard lock(mutex_);
  failure_ = failure;
}

// NCCL may never come back for the error, so the lanes are given back now.
void Session::abandon(const Error& failure) {
  events.close();
  for (auto& share : shares_) share.reset();
  fail(failure);
}

SharedRoute& Session::sharedRoute(Pair pair) const {
  const EndpointInfo& remote = theirs.endpoints[pair.remote];
  return manager.rails.findOrAdd(
      manager.host.endpoints()[pair.local].rail, pair.local, remote.subnet.address,
      text("{} to {} on {}", mine.endpoints[pair.local].label(), remote.label(), theirs.host));
}

RouteConfig Session::configOf(Pair pair) const {
  const EndpointInfo& remote = theirs.endpoints[pair.remote];
  RouteConfig config{.shared = &sharedRoute(pair), .far = mine.endpoints[pair.local].far || remote.far};
  config.remoteRail.set(remote.name);
  return config;
}

verbs::Path Session::pathOf(Pair pair, const LaneRequest& request) const {
  const EndpointInfo& local = mine.endpoints[pair.local];
  const EndpointInfo& remote = theirs.endpoints[pair.remote];
  return {.gidIndex = manager.host.endpoints()[pair.local].gidIndex,
          .localGid = local.subnet.address,
          .remoteGid = remote.subnet.address,
          .remoteLid = remote.lid,
          .mtu = static_cast<ibv_mtu>(std::min(local.mtu, remote.mtu)),
          .serviceLevel = request.serviceLevel,
          .trafficClass = request.trafficClass,
          .flowLabel = request.flowLabel};
}

void Session::commit(const Commit& agreed, const Address& reached) {
  std::vector<MemoryRegistry::RouteNic> nics;
  for (const auto& [pair, lanes] : agreed.routes) {
    booked_[pairs_.size()] = lanes;
    pairs_.push_back(pair);
    nics.push_back({isRdma(pair) ? manager.host.portOf(pair.local).nic.get() : nullptr, mine.endpoints[pair.local].far,
                    lanes != 0});
  }
  const bool rdma = isRdma(pairs_.front());
  reserveLanes(rdma, 0, /*asked=*/false);
  chargeBudget(rdma, /*asked=*/true);
  if (std::ranges::none_of(agreed.routes, [](const Commit::Entry& route) { return has(route.lanes, kControlLane); }))
    firstStreamsRoute_ = agreed.controlRoute;
  registry = std::make_shared<MemoryRegistry>(nics, manager.staging, manager.host.settings.failover, manager.log);
  peer = theirs.host;
  subject = {.id = (end_ == End::kSender ? mine : theirs).connection,
             .peer = {theirs.process, theirs.pid, theirs.rank},
             .direction = end_ == End::kSender ? telemetry::Direction::kSend : telemetry::Direction::kReceive,
             .rdma = rdma,
             .primaryRail = routes.front().shared->rail.index};
  subject.peer.host.set(theirs.host);
  if (isRdma(pairs_.back())) whyNoMoreRoutes = "; BRAID_TRANSPORT=verbs forbids TCP";
  listPeerAddresses(reached);
}

void Session::handOver(tcp::Socket firstStream) {
  if (isRdma(pairs_.front())) {
    keepalive = firstStream.release();
  } else if (firstStreamsRoute_) {
    events.push(
        LaneOpened{{*firstStreamsRoute_, kControlLane}, std::make_unique<tcp::TcpLane>(std::move(firstStream))});
  }
}

std::vector<std::unique_ptr<Transport>> Session::makeTransports(const PostedBuffers* posted) {
  const Host& host = manager.host;
  // A fallback has no eager messages, which could not move back to RDMA.
  const uint32_t eagerBytes = isRdma(pairs_.front()) ? 0 : std::min(mine.eagerBytes, theirs.eagerBytes);
  const auto channel = std::make_shared<tcp::ControlChannel>(eagerBytes, posted, events);
  std::vector<std::unique_ptr<Transport>> transports;
  for (uint32_t route = 0; route < pairs_.size(); ++route) {
    if (isRdma(pairs_[route])) {
      transports.push_back(std::make_unique<verbs::VerbsTransport>(
          route, host.portOf(pairs_[route].local), routes[route].shared->health.label(), host.settings.batch, host.nccl,
          posted, events, manager.loop));
    } else {
      transports.push_back(
          std::make_unique<tcp::TcpTransport>(route, channel, posted, events, manager.workers, manager.socketOptions));
    }
  }
  return transports;
}

void Session::registerBounceBuffers(uint32_t route) {
  const auto run = [](std::shared_ptr<Session> self, uint32_t index) -> Task<> {
    const std::function<void()> include = [&] { self->registry->includeBounceBuffers(index); };
    try {
      co_await self->manager.loop.offload(include);
    } catch (const std::exception& caught) {
      self->manager.log.warnOnce(text("GPU memory cannot take a far NIC: {}", caught.what()));
    }
  };
  if (mine.endpoints[pairs_[route].local].far)
    manager.loop.spawn([run, self = shared_from_this(), route] { return run(self, route); });
}

// The lane budget.

uint32_t Session::reserveLanes(bool rdma, uint32_t extras, bool asked) {
  for (auto& share : shares_) share.reset();
  return shares_[rdma].emplace(manager.budget(rdma)).resize(extras, asked);
}

// Returns whether the budget covers all lanes of this kind that are booked.
bool Session::chargeBudget(bool rdma, bool asked) {
  uint32_t lanes = 0;
  for (uint32_t route = 0; route < pairs_.size(); ++route)
    lanes += isRdma(pairs_[route]) == rdma ? std::popcount(booked_[route] % bit(kControlLane)) : 0;
  const uint32_t extras = std::max(lanes, 1U) - 1;
  if (!shares_[rdma]) shares_[rdma].emplace(manager.budget(rdma));
  return shares_[rdma]->resize(extras, asked) == extras;
}

Session::Booking Session::book(const LaneId& id, bool vital) {
  const std::lock_guard lock(mutex_);
  uint32_t& booked = booked_[id.route];
  const uint32_t before = booked;
  booked = (id.lane == 0 ? 0 : booked) | bit(id.lane);  // a route's first lane starts alone
  const bool fits = chargeBudget(isRdma(pairs_[id.route]));
  if (has(before, id.lane)) return Booking::kAgain;
  if (fits || vital) return Booking::kNew;
  booked = before;
  chargeBudget(isRdma(pairs_[id.route]));
  return Booking::kRefused;
}

void Session::unbook(const LaneId& id) {
  const std::lock_guard lock(mutex_);
  booked_[id.route] &= ~bit(id.lane);
  chargeBudget(isRdma(pairs_[id.route]));
}

// The peer's calls.

Task<> Session::serve(std::shared_ptr<Session> self, tcp::Socket socket, bool isFirstStream) {
  if (isFirstStream) co_return co_await self->onFirstStream(std::move(socket));
  Channel channel(self->manager.loop, std::move(socket), self->isCommitted() ? kCallSilence : kHandshakeSilence);
  try {
    Channel::Frame frame = co_await channel.receiveAny();
    if (frame.type == MessageType::kLaneRequest) {
      LaneRequest request = frame.as<LaneRequest>();
      co_return co_await self->onLaneRequest(channel, request);
    }
    for (const uint32_t bits : frame.as<Probe>().controlMessages)
      self->events.push(ControlArrived{ControlMessage::decode(bits)});
    self->events.push(ProbedByPeer{});
    channel.sendAtOnce(Ready{});
  } catch (const std::exception& caught) {
    channel.refuse(Error::from(caught));
  }
}

Task<> Session::onFirstStream(tcp::Socket /*socket*/) { co_return; }

Task<> Session::onLaneRequest(Channel& /*channel*/, LaneRequest& /*request*/) {
  throw Error(Fault::kRemote, "only a sender may add lanes");
}

// Calling the peer.

void Session::listPeerAddresses(const Address& reached) {
  for (const EndpointInfo& endpoint : theirs.endpoints) {
    if (endpoint.isRdma() || endpoint.port == 0) continue;
    const Address& address = endpoint.subnet.address;
    const auto isMine = [&](const EndpointInfo& own) { return own.subnet.address == address; };
    const auto isNeighbour = [&](const EndpointInfo& own) { return !own.isRdma() && own.subnet.contains(address); };
    const bool trusted = address == reached || (std::ranges::any_of(mine.endpoints, isNeighbour) &&
                                                std::ranges::none_of(mine.endpoints, isMine));
    addresses_.insert(address == reached ? addresses_.begin() : addresses_.end(),
                      {manager.dialer.pathTo({address, endpoint.port}), trusted});
  }
  std::stable_partition(addresses_.begin(), addresses_.end(), std::mem_fn(&PeerAddress::trusted));
  addresses_.resize(std::min(addresses_.size(), kMostPeerAddresses));
}

Task<tcp::Socket> Session::connectAt(PeerAddress address, Time& deadline, bool& refused) {
  try {
    tcp::Socket socket = co_await manager.dialer.connect(address.path, deadline);
    co_return socket;
  } catch (const Rejection&) {
    if (address.trusted) deadline = std::min(deadline, manager.loop.now() + kAfterRefusal);
    refused |= address.trusted;
    throw;
  }
}

Task<tcp::Socket> Session::callPeer(Duration patience, bool isProbe) {
  const std::vector<PeerAddress> tried = addresses_;  // other calls reorder them
  std::vector<SocketAddress> targets;
  targets.reserve(tried.size());
  for (const PeerAddress& address : tried) targets.push_back(address.path.peer);
  Time deadline = manager.loop.now() + patience;
  bool refused = false;
  const std::function attempt = [&](size_t index) { return connectAt(tried[index], deadline, refused); };
  Dialer::Winner winner;
  try {
    winner = co_await manager.dialer.race(targets, kCallStagger, attempt);
  } catch (const Error& error) {
    if (refused) throw Rejection(Fault::kRemote, "{}", error.what());
    throw Error(Fault::kRemote, "{}", error.what());
  }
  if (isProbe) events.push(ProbeResult{Liveness::kUnanswered});

  const auto isIt = [&](const PeerAddress& other) { return other.path.peer.address == targets[winner.index].address; };
  const Hello greeting = hello();
  winner.socket.keepAlive(kCallSilence);
  try {
    co_await manager.dialer.greet(winner.socket, greeting, Time::max());
  } catch (const Rejection& rejection) {
    if (tried[winner.index].trusted) throw;
    std::erase_if(addresses_, isIt);
    throw Error(rejection);
  }
  if (std::stable_partition(addresses_.begin(), addresses_.end(), isIt) != addresses_.begin())
    addresses_.front().trusted = true;
  co_return std::move(winner.socket);
}

void Session::probePeer(std::vector<ControlMessage> messages) {
  if (probing_.exchange(true)) return;
  Probe probe;
  for (const ControlMessage& message : messages) probe.controlMessages.push_back(message.encode());
  manager.loop.spawn([self = shared_from_this(), probe] { return runProbe(self, probe); });
}

Task<> Session::runProbe(std::shared_ptr<Session> self, Probe probe) {
  ProbeResult result{Liveness::kUnreachable};
  try {
    tcp::Socket socket = co_await self->callPeer(kLivenessPatience, /*isProbe=*/true);
    Channel channel(self->manager.loop, std::move(socket), kCallSilence);
    channel.sendAtOnce(probe);
    co_await channel.receive<Ready>();
    result.liveness = Liveness::kAlive;
    for (const uint32_t bits : probe.controlMessages)
      result.deliveredClose |= ControlMessage::decode(bits).kind == ControlMessage::kClose;
  } catch (const Rejection&) {
    result.liveness = Liveness::kGone;
  } catch (const std::exception&) {
    result.liveness = Liveness::kUnreachable;  // the routes' own errors say more
  }
  self->events.push(result);
  self->probing_ = result.liveness == Liveness::kGone;  // which is final
}

}  // namespace braid
