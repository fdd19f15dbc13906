#include "net/cm/connector.h"

#include <algorithm>

#include "net/transport/keepalive.h"
#include "net/transport/tcp/tcp_info.h"
#include "net/transport/tcp/transport.h"

namespace braid {
namespace {

using namespace std::chrono_literals;

// This is long enough for a lost SYN to be sent again, so that the best address wins unless it is dead.
constexpr Duration kHandleStagger = 2s;
// A further rail may well be wired so that it never reaches the peer.
constexpr int kMostLaneRetries = 3;
// A probe that was lost in an outage would be sent again only after seconds, so a new one is quicker.
constexpr Duration kVitalTimeout = 1s;

}  // namespace

// The handshake.

Task<> Connector::run(std::shared_ptr<Connector> self, std::vector<SocketAddress> addresses) {
  self->theirs.host = addresses.front().toString();
  try {
    co_await self->handshake(addresses);
    self->setEstablished();
  } catch (const std::exception& caught) {
    const Error error = Error::from(caught);
    if (self->firstStream_) self->firstStream_->refuse(error);
    self->firstStream_.reset();
    self->abandon(error.within("connecting to " + self->theirs.host));
  }
}

Task<> Connector::handshake(std::vector<SocketAddress> addresses) {
  Dialer& dialer = manager.dialer;
  const Time deadline = manager.loop.now() + manager.connectTimeout();
  const std::function attempt = [&](size_t index) {
    return dialer.open(dialer.pathTo(addresses[index]), {.secret = secret_},
                       {.connectBy = deadline, .retries = manager.host.nccl.socketRetries});
  };
  Dialer::Winner winner = co_await dialer.race(addresses, kHandleStagger, attempt);
  firstPath_ = dialer.pathTo(addresses[winner.index]);
  firstStream_.emplace(manager.loop, std::move(winner.socket), kHandshakeSilence);
  RouteSearch::askForLanes(*this);
  co_await firstStream_->send(mine);
  theirs = co_await firstStream_->receive<HostInfo>();
  manager.shareCores();

  std::vector<RouteSearch::Found> found;
  if (mine.hasRdma() && theirs.hasRdma()) {
    RouteSearch rdma(*this, /*rdma=*/true);
    if (co_await search(rdma)) {
      found = rdma.takeRoutes();
      rdma.addFallbacks(found, firstStreamsPair(), firstPath_);
    } else {
      agreeOnTcp(rdma.failures().empty() ? rdma.describeIncompatiblePorts()
                                         : "no RDMA route works: " + rdma.failures());
    }
  } else if (mine.hasRdma()) {
    agreeOnTcp(theirs.host + " has no RDMA; `braid doctor` there says why");
  } else {
    agreeOnTcp(text("{} has no RDMA: {}; `braid doctor` says more", mine.host, manager.host.whyNoRdma()));
  }
  if (found.empty()) {
    RouteSearch tcp(*this, /*rdma=*/false);
    co_await search(tcp);
    if (!tcp.hasOpenRoute()) co_await followFirstStream(tcp);
    found = tcp.takeRoutes();
    co_await openNearerControlLane(found);
  }
  Task<> committing = commitRoutes(std::move(found));
  co_await committing;
}

Task<bool> Connector::search(RouteSearch& routeSearch) {
  for (auto round = routeSearch.nextRound(); round; round = routeSearch.nextRound()) {
    if (round->empty()) continue;
    co_await openLanes(*round, handshakeTimeouts(routeSearch, round->size()));
    for (const LaneAttempt* attempt : *round) routeSearch.record(*attempt);
  }
  co_return routeSearch.finish();
}

// Dead pairs get all of the probe timeout only in the first round, while nothing works.
Connector::Timeouts Connector::handshakeTimeouts(const RouteSearch& routeSearch, size_t tried) const {
  return {manager.resolveTimeout(tried), manager.shortProbeTimeout(),
          routeSearch.hasTriedAny() ? manager.shortProbeTimeout() : manager.probeTimeout()};
}

void Connector::agreeOnTcp(const std::string& reason) const {
  if (mine.forbidsTcp || theirs.forbidsTcp) {
    throw Error(mine.hasRdma() && theirs.hasRdma() ? Fault::kRemote : Fault::kUsage,
                "BRAID_TRANSPORT=verbs on {} forbids TCP, and {}", (mine.forbidsTcp ? mine : theirs).host, reason);
  }
  if (!mine.hasRdma() && !theirs.hasRdma()) return;
  manager.log.warnOnce(
      text("{} sends to {} over TCP, which is much slower, because {}", mine.host, theirs.host, reason));
}

// No rail reaches the peer by itself, yet the kernel's routing did. NCCL's own transport would go that way.
Task<> Connector::followFirstStream(RouteSearch& routeSearch) {
  const bool onlyOutages = routeSearch.hasRoute() && routeSearch.failures().empty();
  LaneAttempt& attempt = routeSearch.addRoute(firstStreamsPair(), firstPath_);
  const std::vector attempts{&attempt};
  co_await openLanes(attempts, handshakeTimeouts(routeSearch, 1));
  if (attempt.failure)
    throw Error(attempt.failure->fault(), "no TCP route works: {}; {}", routeSearch.failures(),
                attempt.failure->what());
  sharedRoute(attempt.pair).health.onProven(manager.loop.now());
  if (onlyOutages) co_return;
  manager.log.warnOnce(text("no rail of {} reaches {} by itself, so the kernel chooses the way: {}", mine.host,
                            theirs.host, routeSearch.failures()));
}

// Returns the IP endpoints that the first stream joins, or failing that, the primary ones.
Pair Connector::firstStreamsPair() const {
  const auto find = [](const HostInfo& host, const Address& address) -> uint32_t {
    const auto fit = [&](const EndpointInfo& one) {
      return std::tuple(!one.isRdma(), one.subnet.address == address, one.preference == Preference::kPrimary);
    };
    return std::ranges::max_element(host.endpoints, {}, fit) - host.endpoints.begin();
  };
  return {find(mine, firstStream_->socket().localAddress().address), find(theirs, firstPath_.peer.address)};
}

// Every message needs the control lane, so the first stream becomes that only if no route is clearly nearer.
Task<> Connector::openNearerControlLane(std::vector<RouteSearch::Found>& found) {
  Duration least = tcp::leastRttOf(firstStream_->socket().descriptor());
  RouteSearch::Found* nearest = nullptr;
  for (RouteSearch::Found& route : found) {
    const Duration latency = route.config.shared->rate.latency();
    if (route.lanes.empty() || !isClearlyNearer(latency, least)) continue;
    nearest = &route;
    least = latency;
  }
  if (nearest == nullptr) co_return;
  LaneAttempt attempt{.pair = nearest->pair, .first = {.lane = kControlLane}, .path = nearest->path};
  const std::vector attempts{&attempt};
  const Timeouts timeouts{kVitalTimeout, kVitalTimeout, kVitalTimeout};
  co_await openLanes(attempts, timeouts);
  if (attempt.failure) co_return;
  nearest->lanes.resize(kControlLane);
  nearest->lanes.push_back(std::move(attempt.lanes.front()));
}

Task<> Connector::commitRoutes(std::vector<RouteSearch::Found> found) {
  Commit agreed;
  for (auto& [pair, config, path, lanes] : found) {
    const uint32_t route = routes.size();
    agreed.routes.push_back({pair});
    routes.push_back(config);
    paths_.push_back(path);
    for (uint32_t lane = 0; lane < lanes.size(); ++lane) {
      if (!lanes[lane]) continue;
      agreed.routes.back().lanes |= bit(lane);
      events.push(LaneOpened{{route, lane}, std::move(lanes[lane])});
    }
  }
  // The first stream counts as part of the open route that is most like its path.
  const Pair first = firstStreamsPair();
  const auto fit = [&](const Commit::Entry& route) {
    return std::tuple(route.lanes != 0, route.pair.remote == first.remote, route.pair.local == first.local);
  };
  agreed.controlRoute = std::ranges::max_element(agreed.routes, {}, fit) - agreed.routes.begin();
  commit(agreed, firstPath_.peer.address);
  co_await firstStream_->send(agreed);
  co_await firstStream_->receive<Ready>();
}

bool Connector::hasLostPeer() {
  return hasSucceeded() && hangupOf(firstStream_->socket().descriptor()) != Hangup::kNone;
}

// An idle socket always takes one byte. If the peer has gone, the comm will find out.
void Connector::confirm() {
  ::send(firstStream_->socket().fd(), "!", 1, MSG_NOSIGNAL);
  handOver(firstStream_->release());
}

// Lanes for a connection under way.

bool Connector::openLane(const LaneId& id, bool vital) {
  const Booking booking = book(id, vital);
  if (booking == Booking::kRefused) return false;
  const auto self = std::static_pointer_cast<Connector>(shared_from_this());
  manager.loop.spawn([=] { return openLater(self, id, vital, booking == Booking::kNew); });
  return true;
}

// The comm does without a lane that cannot be had, and asks again later.
Task<> Connector::openLater(std::shared_ptr<Connector> self, LaneId id, bool vital, bool isNew) {
  LaneAttempt attempt{.pair = self->pairs_[id.route], .first = id, .vital = vital, .path = self->paths_[id.route]};
  const std::vector attempts{&attempt};
  const Duration timeout = vital ? kVitalTimeout : self->manager.shortProbeTimeout();
  const Timeouts timeouts{timeout, timeout, timeout};
  try {
    co_await self->openLanes(attempts, timeouts);
  } catch (const std::exception& caught) {
    attempt.failure = Error::from(caught);
    attempt.blamesRoute = dynamic_cast<const RouteFailure*>(&caught) != nullptr;
  }
  if (attempt.failure) {
    if (isNew) self->unbook(id);
    self->events.push(LaneRefused{id, attempt.failure->what(), attempt.blamesRoute});
    co_return;
  }
  if (!vital) ++(isNew ? self->manager.totals.lanesAdded : self->manager.totals.lanesReplaced);
  self->events.push(LaneOpened{id, std::move(attempt.lanes.front())});
}

// The one path by which lanes open. Each attempt ends with its lanes or with a failure. This throws only if the peer's
// connection manager cannot be talked to.
Task<> Connector::openLanes(std::vector<LaneAttempt*> attempts, Timeouts timeouts) {
  if (!isRdma(attempts.front()->pair)) {
    Time deadline = manager.loop.now() + timeouts.all;
    std::vector<Task<>> opening;
    opening.reserve(attempts.size());
    for (LaneAttempt* attempt : attempts) opening.push_back(openStreams(*attempt, timeouts, deadline));
    for (Task<>& task : opening) co_await task;
    co_return;
  }
  if (!isCommitted()) co_return co_await openQueuePairs(*firstStream_, attempts, timeouts);

  if (!manager.host.statusOf(attempts.front()->pair.local).up)
    throw RouteFailure({Fault::kRemote, "this host's link is down"});
  tcp::Socket socket = co_await callPeer(timeouts.all);
  Channel channel(manager.loop, std::move(socket), kCallSilence);
  co_await openQueuePairs(channel, attempts, timeouts);
  if (attempts.front()->failure) co_return;
  channel.sendAtOnce(Ready{});
  co_await channel.receive<Ready>();
}

// A route needs its first lane. If only others come up, that one has met a bad path, and gets another.
Task<> Connector::openStreams(LaneAttempt& attempt, Timeouts timeouts, Time& deadline) {
  attempt.lanes.resize(attempt.count);
  std::vector<Task<>> opening;
  for (uint32_t i = 0; i < attempt.count; ++i) opening.push_back(addStream(attempt, i, timeouts.probe, deadline));
  for (Task<>& task : opening) co_await task;
  if (attempt.failure && std::ranges::any_of(attempt.lanes, [](const auto& lane) { return lane != nullptr; })) {
    attempt.failure.reset();
    Time again = manager.loop.now() + timeouts.probe;
    co_await addStream(attempt, 0, timeouts.probe, again);
  }
  if (attempt.failure) attempt.lanes.clear();
}

// Once one stream has come up, the others get only `patience`.
Task<> Connector::addStream(LaneAttempt& attempt, uint32_t index, Duration patience, Time& deadline) {
  try {
    tcp::Socket socket = co_await openStream(attempt, attempt.first.lane + index, deadline);
    sharedRoute(attempt.pair).rate.onLatency(tcp::leastRttOf(socket.descriptor()));
    attempt.lanes[index] = std::make_unique<tcp::TcpLane>(std::move(socket));
    deadline = std::min(deadline, manager.loop.now() + patience);
  } catch (const Error& error) {
    if (index != 0) co_return;
    attempt.failure = error;
    attempt.blamesRoute = dynamic_cast<const RouteFailure*>(&error) != nullptr;
  }
}

// The kernel gives each stream a new source port, and so perhaps a new path.
Task<tcp::Socket> Connector::openStream(const LaneAttempt& attempt, uint32_t lane, const Time& deadline) {
  Dialer::Patience patience{.connectBy = deadline, .silence = kCallSilence, .redials = !isCommitted()};
  if (!isCommitted()) {
    patience.answerBy = manager.loop.now() + manager.connectTimeout();
    patience.silence = kHandshakeSilence;
    patience.retries = std::min(manager.host.nccl.socketRetries, kMostLaneRetries);
    patience.retriesOnlyUnresolved = true;
  }
  const Hello greeting = hello();
  tcp::Socket socket = co_await manager.dialer.open(attempt.path, greeting, patience);
  Channel channel(manager.loop, std::move(socket), patience.silence);
  LaneRequest request{.vital = attempt.vital};
  request.routes.push_back({attempt.pair, lane, attempt.first.generation});
  try {
    co_await channel.send(request);
    co_await channel.receive<Ready>();
  } catch (const std::exception&) {
    channel.socket().abort();  // the peer may have it by now, and would take an orderly end for this end's leaving
    throw;
  }
  co_return channel.release();
}

// As in NCCL, the communicator's traffic class stands in for both variables, and the connector's choice holds.
uint8_t Connector::classFor(int variable, int most) const {
  const int value = variable >= 0 ? variable : trafficClass_;
  return static_cast<uint8_t>(value >= 0 && value <= most ? value : 0);
}

Task<> Connector::openQueuePairs(Channel& channel, std::vector<LaneAttempt*> attempts, Timeouts timeouts) {
  const Host& host = manager.host;
  LaneRequest request{attempts.front()->vital, classFor(host.nccl.serviceLevel, 15),
                      classFor(host.nccl.trafficClass, 255)};
  std::vector<std::pair<LaneAttempt*, verbs::VerbsLanes>> made;
  const std::function<void()> make = [&] {
    for (LaneAttempt* attempt : attempts) {
      try {
        if (registry) registry->include(attempt->first.route);
        const verbs::Port& port = host.portOf(attempt->pair.local);
        made.emplace_back(attempt,
                          verbs::makeLanes(End::kSender, port, attempt->first.lane, attempt->count, host.nccl));
      } catch (const Error& error) {
        attempt->failure = error;
      }
    }
  };
  // A handshake's queue pairs are made in a row, since a bond gives each to its next member. A later one may have
  // to wait for the registration of the connection's memory.
  if (isCommitted()) {
    co_await manager.loop.offload(make);
  } else {
    make();
  }
  if (made.empty()) co_return;

  for (const auto& [attempt, lanes] : made) {
    const ibv_mr* const ring = lanes.front()->ringRegion.get();
    request.routes.push_back(
        {attempt->pair, attempt->first.lane, attempt->first.generation, {}, verbs::describe(lanes)});
    if (ring != nullptr)
      request.routes.back().ring = {reinterpret_cast<uintptr_t>(lanes.front()->ring.get()), ring->rkey};
  }
  if (isCommitted()) {
    // Queue pair numbers are reused, so by themselves they could give the very path that is being left.
    flowLabels_ = (flowLabels_ + request.routes.front().queuePairs.front().number + 1) * 0x9e3779b97f4a7c15;
    request.flowLabel = 1 + static_cast<uint32_t>(flowLabels_ >> 32) % verbs::kMaxFlowLabel;
  }
  co_await channel.send(request);
  const LaneReply reply = co_await channel.receive<LaneReply>();
  if (reply.routes.size() != made.size()) throw Error(Fault::kRemote, "the peer's answer does not fit the offer");

  Time deadline = manager.loop.now() + timeouts.all;
  std::vector<Task<>> probes;
  probes.reserve(made.size());
  for (auto& [attempt, lanes] : made) {
    probes.push_back(probe(*attempt, std::move(lanes), pathOf(attempt->pair, request), reply.routes[probes.size()],
                           timeouts, deadline));
  }
  for (Task<>& task : probes) co_await task;
}

// Connects the lanes, and sends a full-size packet on each. Only its acknowledgement proves the route.
Task<> Connector::probe(LaneAttempt& attempt, verbs::VerbsLanes lanes, verbs::Path path,
                        const LaneReply::ForRoute& reply, Timeouts timeouts, Time& deadline) {
  EventLoop& loop = manager.loop;
  const std::function<void()> connect = [&] { verbs::connectLanes(lanes, path, reply.queuePairs, timeouts.resolve); };
  const auto isProbed = [](const auto& lane) { return lane->queuePair.probed(); };
  try {
    if (reply.queuePairs.empty()) throw Error(reply.failure.fault, "the peer says: {}", reply.failure.reason);
    co_await loop.offload(connect);
    for (const auto& lane : lanes) lane->queuePair.probe(reply.scratch, path.mtu);
    const Time earliest = loop.now() + timeouts.probe;
    for (Duration pause = 50us; std::cmp_less(std::ranges::count_if(lanes, isProbed), lanes.size());
         pause = std::min<Duration>(2 * pause, 10ms)) {
      if (loop.now() >= std::max(earliest, deadline)) {
        throw Error(
            Fault::kRemote,
            "the queue pairs came up but a probe got no answer; check the link, the GIDs and the switches' MTU");
      }
      co_await loop.sleep(pause);
    }
    deadline = std::min(deadline, loop.now() + timeouts.probe);
    std::move(lanes.begin(), lanes.end(), std::back_inserter(attempt.lanes));
  } catch (const Error& error) {
    attempt.failure = error;
    attempt.blamesRoute = error.fault() == Fault::kRemote;
    verbs::discard(std::move(lanes), loop);
  }
}

}  // namespace braid
