#include "net/cm/session.h"

#include <algorithm>

#include "net/transport/tcp/transport.h"
#include "net/transport/verbs/transport.h"

namespace braid {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

constexpr size_t kMostPeerAddresses = 8;
// Once the witnesses have refused, the other addresses get this long.
constexpr Duration kAfterRefusal = 200ms;
constexpr Duration kLivenessPatience = 1s;
constexpr Duration kResolvePatience = 1s;
// With Linux's defaults, a socket of NCCL's own retransmits for this long.
constexpr Duration kTcpRetryTime = 925s;
constexpr Duration kLeastRouteTimeout = 60s;

RecoveryTerms chooseTerms(const Host& host, bool failover, bool rdma) {
  const Duration stocks = host.nccl.retryTime();
  Duration timeout = rdma ? std::max(kLeastRouteTimeout, 2 * stocks) : kTcpRetryTime;
  if (host.settings.routeTimeoutMs) timeout = milliseconds(*host.settings.routeTimeoutMs);
  const Duration delay = std::min<Duration>(milliseconds(host.settings.stagingDelayMs), timeout / 2);
  return {failover, timeout, delay, std::clamp(stocks, delay, timeout / 2)};
}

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
  fail(failure);
}

void Session::setEstablished() {
  if (!terms.failover && hasNearLane_) registry->forgoStaging();
  established_ = true;
}

void Session::meet(HostInfo introduced, const Address& reached) {
  theirs = std::move(introduced);
  peerIsLocal_ = manager.host.isOwn(reached);
  manager.shareCores();

  std::vector<const EndpointInfo*> listening;
  for (const EndpointInfo& endpoint : theirs.endpoints) {
    if (!endpoint.isRdma() && endpoint.port != 0) listening.push_back(&endpoint);
  }
  if (listening.empty()) throw Error(Fault::kRemote, "the peer names no address at which it listens");
  std::ranges::stable_sort(listening, {}, [&](const EndpointInfo* endpoint) {
    const auto isNeighbour = [&](const EndpointInfo& own) { return own.subnet.contains(endpoint->subnet.address); };
    return std::tuple(endpoint->subnet.address != reached, endpoint->neverUp,
                      std::ranges::none_of(mine.endpoints, isNeighbour), endpoint->preference);
  });
  std::vector<SocketAddress> addresses;
  for (const EndpointInfo* endpoint : std::span(listening).first(std::min(listening.size(), kMostPeerAddresses))) {
    addresses.push_back({endpoint->subnet.address, endpoint->port});
    if (endpoint->devicePort != 0) addresses.push_back({endpoint->subnet.address, endpoint->devicePort});
  }
  paths_ = pathsTo(manager.host, addresses);
  witnesses_ = {paths_.front().peer.address};
}

const RouteHealth* Session::knownHealth(Pair pair) const {
  const SharedRoute* const route = manager.rails.find(pair.local, theirs.endpoints[pair.remote].subnet.address);
  return route != nullptr ? &route->health : nullptr;
}

RouteConfig Session::configOf(Pair pair) const {
  const EndpointInfo& local = mine.endpoints[pair.local];
  const EndpointInfo& remote = theirs.endpoints[pair.remote];
  const RouteName name{text("{} to {} on {}", local.label(), remote.label(), theirs.host),
                       {local.name, theirs.host, remote.name, local.bootstrap || remote.bootstrap}};
  RouteConfig config{.shared = &manager.rails.findOrAdd(manager.host.endpoints()[pair.local].rail, pair.local,
                                                        remote.subnet.address, name),
                     .far = local.far || remote.far,
                     .onStandby = true};
  config.remoteRail.set(remote.name);
  return config;
}

std::optional<std::string> Session::whyNoPath(Pair pair) const {
  return braid::whyNoPath(manager.host, pair.local, theirs.endpoints[pair.remote].subnet.address, peerIsLocal_);
}

void Session::commit(std::vector<Pair> pairs) {
  pairs_ = std::move(pairs);
  std::vector<MemoryRegistry::RouteNic> nics;
  for (const Pair pair : pairs_)
    nics.push_back(
        {isRdma(pair) ? manager.host.portOf(pair.local).nic.get() : nullptr, mine.endpoints[pair.local].far});
  const bool rdma = isRdma(pairs_.front());
  registry = std::make_shared<MemoryRegistry>(nics, manager.staging, manager.log);
  terms = chooseTerms(manager.host, mine.failover && theirs.failover, rdma);
  if (mine.failover && !theirs.failover)
    manager.log.warnOnce(text("BRAID_FAILOVER is off on {}, so it is off for all connections with it", theirs.host));
  peer = theirs.host;
  subject = {.id = (end_ == End::kSender ? mine : theirs).connection,
             .peer = {theirs.process, theirs.pid, theirs.rank},
             .direction = end_ == End::kSender ? telemetry::Direction::kSend : telemetry::Direction::kReceive,
             .rdma = rdma,
             .primaryRail = routes.front().shared->rail.index};
  subject.peer.host.set(theirs.host);
  if (isRdma(pairs_.back())) whyNoMoreRoutes = "; BRAID_TRANSPORT=verbs forbids TCP";
}

void Session::handOver(tcp::Socket firstStream, const Confirm& confirm) {
  if (isRdma(pairs_.front())) {
    keepalive = firstStream.release();
  } else {
    events.push(LaneOpened{confirm.controlLane(), std::make_unique<tcp::TcpLane>(std::move(firstStream))});
  }
}

std::vector<std::unique_ptr<Transport>> Session::makeTransports(const PostedBuffers* posted) {
  const Host& host = manager.host;
  // A fallback has no eager messages, which could not move back to RDMA.
  const uint32_t eagerBytes = isRdma(pairs_.front()) ? 0 : std::min(mine.eagerBytes, theirs.eagerBytes);
  const auto channel = std::make_shared<tcp::ControlChannel>(eagerBytes, posted, events, manager.workers);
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

// Lanes.

Session::LaneReservation::LaneReservation(Session& session, const LaneId& first, uint32_t count, bool vital, bool asked)
    : session_(session), first_(first) {
  const std::lock_guard lock(session.mutex_);
  const bool rdma = session.isRdma(session.pairs_[first.route]);
  uint32_t& reserved = session.reserved_[first.route];
  const uint32_t before = reserved;
  if (first.lane == 0) reserved = 0;  // a new generation has none of the last one's lanes
  for (; lanes_ < count; ++lanes_) {
    const uint32_t lane = bit(first.lane + lanes_);
    reserved |= lane;
    if (!session.chargeBudget(rdma, asked) && (before & lane) == 0 && (!vital || lanes_ != 0)) {
      reserved &= ~lane;
      session.chargeBudget(rdma, asked);
      break;
    }
    added_ |= lane & ~before;
  }
}

Session::LaneReservation::~LaneReservation() {
  const std::lock_guard lock(session_.mutex_);
  session_.reserved_[first_.route] &= ~added_;
  if (added_ != 0) session_.chargeBudget(session_.isRdma(session_.pairs_[first_.route]), /*asked=*/false);
}

// Returns whether the budget covers all lanes of this kind that are reserved.
bool Session::chargeBudget(bool rdma, bool asked) {
  uint32_t lanes = 0;
  for (uint32_t route = 0; route < pairs_.size(); ++route)
    lanes += isRdma(pairs_[route]) == rdma ? std::popcount(reserved_[route] % bit(kControlLane)) : 0;
  const uint32_t extras = std::max(lanes, 1U) - 1;
  if (!shares_[rdma]) shares_[rdma].emplace(manager.budget(rdma));
  return shares_[rdma]->resize(extras, asked) == extras;
}

verbs::VerbsLanes Session::makeQueuePairs(const LaneId& first, uint32_t count) {
  registry->include(first.route);
  return verbs::makeLanes(end_, manager.host.portOf(pairs_[first.route].local), first.lane, count, manager.host.nccl);
}

void Session::onOpened(const LaneId& first) {
  if (first.lane == 0) routes[first.route].shared->health.onProven(manager.loop.now());
  hasNearLane_ |= isRdma(pairs_[first.route]) && !routes[first.route].far;
}

void Session::requireStaging(uint32_t route) {
  if (routes[route].role == RouteRole::kFallback && !registry->admitFallback())
    throw Error(Fault::kSystem, "GPU memory is still waiting for its NIC");
}

// Later on, the sender tries again by itself, with a new lane.
Duration Session::resolvePatience() const { return hasSucceeded() ? Duration{} : kResolvePatience; }

// The peer's calls.

Task<> Session::serve(std::shared_ptr<Session> self, tcp::Socket socket, bool isFirstStream) {
  if (isFirstStream) co_return co_await self->onFirstStream(std::move(socket));
  Channel channel(self->manager.loop, std::move(socket), kCallSilence);
  try {
    Channel::Frame frame = co_await channel.receiveAny();
    self->onReached(channel.socket().peerAddress().address);
    if (frame.type == MessageType::kLaneRequest) {
      const LaneRequest request = frame.as<LaneRequest>();
      co_return co_await self->onLaneRequest(channel, request);
    }
    const Probe probe = frame.as<Probe>();
    for (const uint32_t bits : probe.controlMessages) self->events.push(ControlArrived{ControlMessage::decode(bits)});
    self->events.push(ProbedByPeer{self->outageStart(probe.outageMs)});
    channel.sendAtOnce(ProbeReply{self->confirmation(), self->outageMs()});
  } catch (const std::exception& caught) {
    channel.refuse(Error::from(caught));
  }
}

Task<> Session::onFirstStream(tcp::Socket /*socket*/) { co_return; }

Task<> Session::onLaneRequest(Channel& /*channel*/, const LaneRequest& /*request*/) {
  throw Error(Fault::kRemote, "only a sender may add lanes");
}

// Calling the peer.

void Session::onReached(const Address& address) {
  if (std::ranges::any_of(paths_, [&](const StreamPath& path) { return path.peer.address == address; }))
    witnesses_.insert(address);
}

void Session::onNotReached(const Address& address) {
  if (witnesses_.size() > 1) witnesses_.erase(address);
}

// A dial would take a second to show that. If the peer exited meanwhile, its refusal at the other address would be
// taken for a firewall's.
void Session::onRouteLost(uint32_t route) {
  manager.loop.spawn([self = shared_from_this(), route] { return forgetWitness(self, route); });
}

Task<> Session::forgetWitness(std::shared_ptr<Session> self, uint32_t route) {
  self->onNotReached(self->theirs.endpoints[self->pairs_[route].remote].subnet.address);
  co_return;
}

Task<tcp::Socket> Session::connectAt(StreamPath path, bool& reached, Time& deadline, std::set<Address>& refusing) {
  try {
    tcp::Socket socket = co_await manager.dialer.connect(path, deadline);
    reached = true;
    co_return socket;
  } catch (const Rejection&) {
    refusing.insert(path.peer.address);
    if (std::ranges::includes(refusing, witnesses_, std::less()))
      deadline = std::min(deadline, manager.loop.now() + kAfterRefusal);
    throw;
  }
}

Task<tcp::Socket> Session::callPeer(Duration patience, bool isProbe) {
  Time deadline = manager.loop.now() + patience;
  std::set<Address> refusing;
  const Dialer::Attempt attempt = [&](const StreamPath& path, bool& reached) {
    return connectAt(path, reached, deadline, refusing);
  };
  Dialer::Winner winner;
  try {
    winner = co_await manager.dialer.race(paths_, attempt);
  } catch (const Error& error) {
    if (std::ranges::includes(refusing, witnesses_, std::less())) throw Rejection(error, /*itsByBraid=*/false);
    throw;
  }
  if (isProbe) events.push(ProbeResult{Liveness::kUnanswered});

  const Address& address = winner.path.peer.address;
  const Hello greeting = hello();
  winner.socket.keepAlive(kCallSilence);
  try {
    co_await manager.dialer.greet(winner.socket, greeting);
  } catch (const Rejection& rejection) {
    if (rejection.byBraid || witnesses_.contains(address)) throw;
    std::erase_if(paths_, [&](const StreamPath& path) { return path.peer.address == address; });
    throw Error(rejection);
  }
  onReached(address);
  for (const StreamPath& path : paths_) {
    if (path.peer.address != address && manager.dialer.isSilent(path)) onNotReached(path.peer.address);
  }
  co_return std::move(winner.socket);
}

Task<ProbeReply> Session::askPeer(Probe probe) {
  tcp::Socket socket = co_await callPeer(kLivenessPatience, /*isProbe=*/hasSucceeded());
  Channel channel(manager.loop, std::move(socket), kCallSilence);
  probe.outageMs = outageMs();
  channel.sendAtOnce(probe);
  const ProbeReply reply = co_await channel.receive<ProbeReply>();
  co_return reply;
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
    const ProbeReply reply = co_await self->askPeer(probe);
    result.liveness = Liveness::kAlive;
    result.outageSince = self->outageStart(reply.outageMs);
    for (const uint32_t bits : probe.controlMessages)
      result.deliveredClose |= ControlMessage::decode(bits).kind == ControlMessage::kClose;
  } catch (const Rejection& rejection) {
    result.liveness = rejection.byBraid ? Liveness::kGone : Liveness::kRefused;
  } catch (const std::exception&) {
    result.liveness = Liveness::kUnreachable;  // the routes' own errors say more
  }
  self->events.push(result);
  self->probing_ = result.liveness == Liveness::kGone;  // which is final
}

// The two hosts have different clocks, so the start of an outage travels as its age.
uint32_t Session::outageMs() const {
  const Time now = manager.loop.now();
  const auto age = std::chrono::duration_cast<milliseconds>(now - std::min(now, outageSince.load()));
  return std::min<int64_t>(age.count(), UINT32_MAX);
}

Time Session::outageStart(uint32_t ageMs) const {
  return ageMs != 0 ? manager.loop.now() - milliseconds(ageMs) : Time::max();
}

}  // namespace braid
