#include "net/cm/connector.h"

#include <algorithm>

#include "net/cm/route_plan.h"
#include "net/transport/keepalive.h"
#include "net/transport/tcp/tcp_info.h"
#include "net/transport/tcp/transport.h"

namespace braid {
namespace {

using namespace std::chrono_literals;

// A probe that was lost in an outage would be sent again only after seconds, so a new one is quicker.
constexpr Duration kVitalTimeout = 1s;
constexpr Duration kShortestRetryPause = 10ms;

}  // namespace

// The handshake.

Task<> Connector::run(std::shared_ptr<Connector> self, std::vector<SocketAddress> addresses) {
  self->theirs.host = addresses.front().toString();
  try {
    co_await self->handshake(addresses);
    self->setEstablished();
  } catch (const std::exception& caught) {
    const Error error = Error::from(caught);
    if (self->firstStream_) Channel(self->manager.loop, std::move(self->firstStream_->socket), {}).refuse(error);
    self->abandon(error.within("connecting to " + self->theirs.host));
  }
}

// Each round starts with a new first stream, which also shows whether the peer is still there.
Task<> Connector::handshake(std::vector<SocketAddress> addresses) {
  const std::vector<StreamPath> paths = pathsTo(manager.host, addresses);
  Duration patience = manager.probeTimeout();
  for (Duration pause = kShortestRetryPause;; pause *= 2) {
    co_await openFirstStream(paths, manager.connectTimeout());
    const Time start = manager.loop.now();
    // A busy fabric gets ever more time.
    const Duration least = std::min(kVitalTimeout, manager.probeTimeout());
    const Duration timeout = std::min(kVitalTimeout * (pause / kShortestRetryPause), std::max(patience, least));
    const Openings openings = co_await openFirstRoutes(timeout);
    if (std::ranges::any_of(openings, &Opening::hasOpened)) co_return co_await settleFirstStream(openings);

    const auto lacksResources = [](const auto& one) { return one->failure->fault() != Fault::kRemote; };
    if (std::ranges::none_of(openings, lacksResources) && canWaitForRoute()) co_return;
    // A round that outlasts its timeout has waited for a process that was stopped, which says nothing of the routes.
    patience -= std::min(manager.loop.now() - start, timeout) + pause;
    if (patience <= Duration{}) throwNoRoute(openings);
    co_await manager.loop.sleep(pause);
    // A NIC that has just failed refuses calls too. After the pause this host knows of its own, and by the second round
    // the peer does.
    const auto lacksThoughUp = [&](const auto& one) {
      return lacksResources(one) && manager.host.statusOf(pairs_[one->first.route].local).up;
    };
    if (pause != kShortestRetryPause && std::ranges::any_of(openings, lacksThoughUp)) throwNoRoute(openings);
  }
}

Task<> Connector::openFirstStream(std::vector<StreamPath> paths, Duration patience) {
  const Dialer::Exchange exchange = [this](Channel& channel, const StreamPath& path) {
    return introduce(channel, path);
  };
  try {
    firstStream_ = co_await manager.dialer.reach(paths, patience, exchange);
  } catch (const Disagreement&) {
    throw;
  } catch (const Error& error) {
    if (error.fault() != Fault::kRemote) throw;
    throw Error(Fault::kRemote, "{}; if the peer is running, check NCCL_SOCKET_IFNAME, the routes and the firewall",
                error.what());
  }
  firstStreamsRtt_ = tcp::leastRttOf(firstStream_->socket.descriptor());
  onReached(firstStream_->path.peer.address);
}

// This may run on several streams at once, and says the same on each.
Task<> Connector::introduce(Channel& channel, const StreamPath& path) {
  const Hello greeting{.secret = secret_};
  co_await manager.dialer.greet(channel.socket(), greeting);
  try {
    co_await channel.send(mine);
    HostInfo introduced = co_await channel.receive<HostInfo>();
    if (!isCommitted()) {
      meet(std::move(introduced), path.peer.address);
      firstPair_ = pairOf(channel.socket(), path);
      std::vector<Pair> pairs;
      for (const auto& [pair, config] : planRoutes(*this, firstPair_)) {
        pairs.push_back(pair);
        routes.push_back(config);
      }
      commit(pairs);
    }
    const Commit agreed{pairs_};
    co_await channel.send(agreed);
    co_await channel.receive<Ready>();
  } catch (const tcp::StreamError&) {
    throw;
  } catch (const std::exception& caught) {
    channel.refuse(Error::from(caught));
    throw Disagreement(Error::from(caught));
  }
}

// Returns the IP endpoints that a stream joins, or failing that, the primary ones.
Pair Connector::pairOf(const tcp::Socket& stream, const StreamPath& path) const {
  const auto find = [](const HostInfo& host, const Address& address) -> uint32_t {
    const auto fit = [&](const EndpointInfo& one) {
      return std::tuple(!one.isRdma(), one.subnet.address == address, one.preference == Preference::kPrimary);
    };
    return std::ranges::max_element(host.endpoints, {}, fit) - host.endpoints.begin();
  };
  return {find(mine, stream.localAddress().address), find(theirs, path.peer.address)};
}

// Returns once a route is open and the others have had a moment, or once all have failed. Those that are still opening
// then join the connection later. Each wave starts when those before it have failed or are overdue.
Task<Connector::Openings> Connector::openFirstRoutes(Duration timeout) {
  RouteMask regular = 0;
  RouteMask standby = 0;
  RouteMask down = 0;
  for (uint32_t route = 0; route < routes.size() && routes[route].role != RouteRole::kFallback; ++route)
    (isKnownDown(route) ? down : routes[route].onStandby ? standby : regular) |= bit(route);
  const RouteMask firstSpare = standby & ~(standby - 1);
  std::vector<RouteMask> waves{canWaitForRoute() ? 0 : down, standby & ~firstSpare, firstSpare, regular};

  Openings openings;
  for (std::optional<Time> firstOpenedAt;;) {
    const Time now = manager.loop.now();
    if (!firstOpenedAt && std::ranges::any_of(openings, &Opening::hasOpened)) firstOpenedAt = now;
    Time due = now;
    for (const auto& opening : openings) due = opening->ended ? due : std::max(due, overdueAt(*opening, firstOpenedAt));
    if (due > now) {
      co_await awaitNews(due);
    } else if (!firstOpenedAt && !waves.empty()) {
      startRoutes(waves.back(), timeout, openings);
      waves.pop_back();
    } else if (firstOpenedAt || std::ranges::all_of(openings, &Opening::ended)) {
      co_return openings;
    } else {
      co_await awaitNews(Time::max());
    }
  }
}

// Further streams cost a handshake each, and only a busy connection gains by them. It asks for them then.
void Connector::startRoutes(RouteMask wave, Duration timeout, Openings& openings) {
  const bool isHedge = std::ranges::any_of(openings, std::mem_fn(&Opening::vital));
  forEachBit(wave, [&](uint32_t index) {
    RouteConfig& route = routes[index];
    const uint32_t count = isRdma(pairs_[index]) && !route.onStandby ? route.lanes.wanted : 1;
    const bool vital = isHedge || openings.empty() || route.isEssential();
    const auto opening = start({index, 0, route.generation + 1}, count, vital, timeout);
    if (!opening) return;
    ++route.generation;
    openings.push_back(opening);
  });
}

// Only silence speaks against a route: more attempts would slow a busy host further. Fixed shares are a promise, so
// such a route is waited for longer.
Time Connector::overdueAt(const Opening& opening, std::optional<Time> firstOpenedAt) const {
  const RouteConfig& route = routes[opening.first.route];
  const Duration delay = route.fixedRate && !route.onStandby ? kBusyHedgeDelay : kHedgeDelay;
  const Time silent = opening.sentAt ? *opening.sentAt + delay + 2 * firstStreamsRtt_ : Time::max();
  return firstOpenedAt ? std::min(silent, *firstOpenedAt + delay) : silent;
}

Task<> Connector::awaitNews(Time deadline) {
  news_ = false;
  co_await manager.loop.until(news_, deadline);
}

// NCCL also connects in mid-job, and so in mid-outage.
bool Connector::isKnownDown(uint32_t route) const {
  return routes[route].shared->health.failedLately(manager.loop.now()) || mine.endpoints[pairs_[route].local].down ||
         theirs.endpoints[pairs_[route].remote].down;
}

// An RDMA connection may start with no route, if it has a fallback or one is sure to come back.
bool Connector::canWaitForRoute() const {
  if (routes.back().role == RouteRole::kFallback) return true;
  const auto isInOutage = [&](uint32_t route) {
    const auto wentDown = [](const EndpointInfo& endpoint) { return endpoint.down && !endpoint.neverUp; };
    return routes[route].shared->health.isInOutage() || wentDown(mine.endpoints[pairs_[route].local]) ||
           wentDown(theirs.endpoints[pairs_[route].remote]);
  };
  bool any = false;
  for (uint32_t route = 0; route < routes.size(); ++route) any |= isInOutage(route);
  return any && terms.failover && isRdma(pairs_.front());
}

void Connector::throwNoRoute(const Openings& openings) const {
  Fault fault = Fault::kRemote;
  std::string failures;
  for (const auto& opening : openings) {
    appendItem(failures, text("{}: {}", routes[opening->first.route].shared->health.label(), opening->failure->what()),
               "; ");
    if (opening->failure->fault() != Fault::kRemote) fault = opening->failure->fault();
  }
  throw Error(fault, "no route works: {}{}", failures, whyNoMoreRoutes);
}

// On TCP every message needs the control lane, so the first stream has to lie on an open route, and on the nearest. On
// RDMA it only has to work.
Task<> Connector::settleFirstStream(const Openings& openings) {
  std::vector<StreamPath> better;
  if (isRdma(pairs_.front())) {
    if (manager.dialer.isSilent(firstStream_->path)) better = listenersPaths();
  } else {
    const Pair first = pairOf(firstStream_->socket, firstStream_->path);
    const auto fit = [&](const auto& opening) {
      const Pair pair = pairs_[opening->first.route];
      return std::tuple(opening->hasOpened(), pair.remote == first.remote, pair.local == first.local);
    };
    const uint32_t likest = (*std::ranges::max_element(openings, {}, fit))->first.route;
    controlRoute_ = likest;
    Duration least = firstStreamsRtt_;
    bool isInDoubt = false;
    for (const auto& opening : openings) {
      const uint32_t route = opening->first.route;
      isInDoubt |= !opening->hasOpened() && pairs_[route] == first;
      if (!opening->hasOpened() || !isClearlyNearer(routes[route].shared->rate.latency(), least)) continue;
      controlRoute_ = route;
      least = routes[route].shared->rate.latency();
    }
    if (isInDoubt || least != firstStreamsRtt_) better.push_back(pathOf(pairs_[controlRoute_]));
  }
  try {
    if (!better.empty()) co_await openFirstStream(better, kVitalTimeout);
  } catch (const Error&) {
    co_return;  // the comm replaces the old one if it must
  }
}

bool Connector::hasLostPeer() {
  return hasSucceeded() && hangupOf(firstStream_->socket.descriptor()) == Hangup::kClosed;
}

// An idle socket always takes a few bytes. If it has broken, the peer asks for them, and the comm does without it.
void Connector::confirm() {
  const Confirm told{static_cast<uint16_t>(controlRoute_), Confirm::kWithFirstStream, routes[controlRoute_].generation};
  Channel channel(manager.loop, std::move(firstStream_->socket), {});
  try {
    channel.sendAtOnce(told);
    handOver(channel.release(), told);
    confirm_ = told;
  } catch (const Error&) {
    confirm_ = Confirm{.state = Confirm::kWithoutFirstStream};
  }
}

// Lanes.

Connector::Opening::Opening(std::shared_ptr<Connector> owner, const LaneId& id, uint32_t count, bool isVital,
                            Duration patience)
    : connector(std::move(owner)),
      first(id),
      serial(++connector->openings_),
      vital(isVital),
      timeout(patience),
      startedAt(connector->manager.loop.now()) {
  reservation.emplace(*connector, id, count, vital, connector->routes[id.route].lanes.wereSet);
}

bool Connector::openLane(const LaneId& id, bool vital) {
  return start(id, 1, vital, vital ? kVitalTimeout : manager.shortProbeTimeout()) != nullptr;
}

// Returns null if no lane can be spared.
std::shared_ptr<Connector::Opening> Connector::start(const LaneId& first, uint32_t count, bool vital,
                                                     Duration timeout) {
  auto opening =
      std::make_shared<Opening>(std::static_pointer_cast<Connector>(shared_from_this()), first, count, vital, timeout);
  if (opening->reservation->lanes() == 0) return nullptr;
  manager.loop.spawn([this, opening] { return open(opening); });
  return opening;
}

// The one path by which lanes open. The comm does without those that cannot be had, and asks again later.
Task<> Connector::open(std::shared_ptr<Opening> opening) {
  const LaneId& first = opening->first;
  const bool isLater = hasSucceeded();
  const bool rdma = isRdma(pairs_[first.route]);
  try {
    Task<Lanes> attempt = rdma ? openQueuePairs(*opening) : openStream(*opening);
    Lanes lanes = co_await attempt;
    telemetry::Totals& totals = manager.totals;
    if (isLater && !opening->vital)
      ++(opening->reservation->isReplacement() ? totals.lanesReplaced : totals.lanesAdded);
    opening->reservation->keep(lanes.size());
    opening->reservation.reset();
    onOpened(first);
    for (uint32_t i = 0; i < lanes.size(); ++i)
      events.push(LaneOpened{{first.route, first.lane + i, first.generation}, std::move(lanes[i])});
  } catch (const std::exception& caught) {
    opening->reservation.reset();
    opening->failure = Error::from(caught);
    const bool blamesRoute = dynamic_cast<const RouteFailure*>(&caught) != nullptr;
    events.push(LaneRefused{first, opening->failure->what(), blamesRoute, opening->startedAt});
  }
  opening->ended = news_ = true;
}

void Connector::setSent(Opening& opening, bool sent) {
  opening.sentAt = sent ? std::optional(manager.loop.now()) : std::nullopt;
  news_ = true;
}

LaneRequest Connector::requestFor(const Opening& opening) const {
  return {.first = opening.first,
          .serial = opening.serial,
          .vital = opening.vital,
          .asked = routes[opening.first.route].lanes.wereSet};
}

// The kernel's routing may have changed since the plan.
StreamPath Connector::pathOf(Pair pair) const {
  const EndpointInfo& remote = theirs.endpoints[pair.remote];
  const auto why = whyNoPath(pair);
  if (!why) return pathFrom(manager.host, pair.local, remote);
  if (pair == firstPair_) return kernelsPath(manager.host, {remote.subnet.address, remote.port});
  throw RouteFailure({Fault::kRemote, "{}", *why});
}

// The kernel gives each stream a new source port, and so perhaps a new path.
Task<Connector::Lanes> Connector::openStream(Opening& opening) {
  SharedRoute& route = *routes[opening.first.route].shared;
  requireStaging(opening.first.route);
  const StreamPath path = pathOf(pairs_[opening.first.route]);
  const Time deadline = manager.loop.now() + opening.timeout;
  tcp::Socket socket;
  try {
    setSent(opening, true);
    socket = co_await manager.dialer.connect(path, deadline);
    setSent(opening, false);
  } catch (const Error& error) {
    if (error.fault() == Fault::kRemote) onNotReached(path.peer.address);
    // Where the route has worked, a refusal more likely means that the peer has gone.
    if (dynamic_cast<const Rejection*>(&error) != nullptr && !route.health.hasWorked()) throw RouteFailure(error);
    throw;
  }
  Channel channel(manager.loop, std::move(socket),
                  std::max(kCallSilence, std::chrono::ceil<std::chrono::seconds>(opening.timeout)));
  const Hello greeting = hello();
  const LaneRequest request = requestFor(opening);
  try {
    co_await manager.dialer.greet(channel.socket(), greeting);
    co_await channel.send(request);
    co_await channel.receive<Ready>();
  } catch (const std::exception&) {
    channel.socket().abort();  // the peer may have it by now, and would take an orderly end for this end's leaving
    throw;
  }
  onReached(path.peer.address);
  route.rate.onLatency(tcp::leastRttOf(channel.socket().descriptor()));
  Lanes lanes;
  lanes.push_back(std::make_unique<tcp::TcpLane>(channel.release()));
  co_return lanes;
}

// As in NCCL, the communicator's traffic class stands in for both variables, and the connector's choice holds.
uint8_t Connector::classFor(int variable, int most) const {
  const int value = variable >= 0 ? variable : trafficClass_;
  return static_cast<uint8_t>(value >= 0 && value <= most ? value : 0);
}

Task<Connector::Lanes> Connector::openQueuePairs(Opening& opening) {
  const Host& host = manager.host;
  const uint32_t route = opening.first.route;
  if (!host.statusOf(pairs_[route].local).up) throw RouteFailure({Fault::kRemote, "this host's link is down"});
  tcp::Socket socket = co_await callPeer(opening.timeout);
  Channel channel(manager.loop, std::move(socket), kCallSilence);

  LaneRequest request = requestFor(opening);
  request.serviceLevel = classFor(host.nccl.serviceLevel, 15);
  request.trafficClass = classFor(host.nccl.trafficClass, 255);
  verbs::VerbsLanes lanes;
  LaneReply reply;
  const Duration patience = resolvePatience();
  const std::function<void()> make = [&] {
    const verbs::PortAddress address = locate(route);
    lanes = makeQueuePairs(opening.first, opening.reservation->lanes());
    request.lanes = verbs::describe(lanes, address);
  };
  const std::function<void()> connect = [&] {
    verbs::connectLanes(lanes, request.pathFrom(request.lanes, reply.lanes), reply.lanes, patience);
  };
  bool isOnRoute = true;  // rather than on the stream
  try {
    co_await manager.loop.offload(make);
    // Queue pair numbers are reused, so by themselves they could give the very path that is being left.
    flowLabels_ = (flowLabels_ + request.lanes.queuePairs.front().number + 1) * 0x9e3779b97f4a7c15;
    if (hasSucceeded()) request.flowLabel = 1 + static_cast<uint32_t>(flowLabels_ >> 32) % verbs::kMaxFlowLabel;
    isOnRoute = false;
    co_await channel.send(request);
    reply = co_await channel.receive<LaneReply>();
    isOnRoute = true;
    if (reply.lanes.queuePairs.empty()) throw Error(reply.failure.fault, "the peer says: {}", reply.failure.reason);
    co_await manager.loop.offload(connect);
    const verbs::Path path = request.pathFrom(request.lanes, reply.lanes);
    co_await probe(opening, lanes, path);
    isOnRoute = false;
    channel.sendAtOnce(Ready{});
    co_await channel.receive<Ready>();
  } catch (const Error& error) {
    verbs::discard(std::move(lanes), manager.loop);
    if (isOnRoute && error.fault() == Fault::kRemote) throw RouteFailure(error);
    throw;
  }
  co_return Lanes(std::make_move_iterator(lanes.begin()), std::make_move_iterator(lanes.end()));
}

// Sends a full-size packet on each lane. Only its acknowledgement proves the route.
Task<> Connector::probe(Opening& opening, const verbs::VerbsLanes& lanes, const verbs::Path& path) {
  EventLoop& loop = manager.loop;
  for (const auto& lane : lanes) lane->queuePair.probe(lane->peerScratch, path.mtu());
  setSent(opening, true);
  const Time deadline = loop.now() + opening.timeout;
  const auto isProbed = [](const auto& lane) { return lane->queuePair.probed(); };
  for (Duration pause = 50us; std::cmp_less(std::ranges::count_if(lanes, isProbed), lanes.size());
       pause = std::min<Duration>(2 * pause, kHedgeDelay / 2)) {
    if (loop.now() >= deadline) {
      throw Error(Fault::kRemote,
                  "the queue pairs came up but a probe got no answer; check the link, the GIDs and the switches' MTU");
    }
    co_await loop.sleep(pause);
  }
  setSent(opening, false);
}

}  // namespace braid
