#include "net/recovery/route_manager.h"

#include "common/error.h"
#include "net/route/rate_report.h"
#include "net/telemetry/self.h"

namespace braid {
namespace {

using namespace std::chrono_literals;

// An idle comm stays awake this long for its peer. A peer that still needs it probes it again meanwhile.
constexpr Duration kAwakeForPeer = 1500ms;
// A kSuspect that has had no answer for this long is overdue.
constexpr Duration kSuspectOverdue = 100ms;
constexpr Duration kCloseProbePeriod = 20ms;

const char* peersReason(Cause cause) {
  constexpr std::array kReasons{"the peer says that the link is down", "the peer gets no acknowledgements on it",
                                "the peer says that a lane has failed", "the peer has given it up"};
  return kReasons[static_cast<size_t>(cause)];
}

}  // namespace

// Both ends.

RouteManager::RouteManager(RouteTable& routes, Connection& connection, Completions& completions,
                           const Settings& settings)
    : peer(routes, connection),
      routes_(routes),
      connection_(connection),
      completions_(completions),
      failover_(connection.terms.failover),
      detector_(routes, std::chrono::milliseconds(settings.silenceMs)),
      recoveries_(routes.size()),
      staging_(routes, connection) {}

void RouteManager::tick(Time now, bool needsPeer, bool progressed,
                        const std::function<StagingGate::Unfinished()>& unfinished) {
  now_ = now;
  if (progressed) {
    detector_.onProgress(now);
    wasUsed_ = true;
  } else if (!peer.isLeaving()) {
    detector_.onStall(now, needsPeer && failover_);
  }
  forEachBit(failover_ && !peer.isLeaving() ? routes_.trusted() : 0, [&](uint32_t route) {
    if (const auto verdict = detector_.judge(route, now)) onFault(route, verdict->cause, verdict->why);
  });
  handleEvents(now, needsPeer);
  staging_.tick(now, needsPeer || now < neededByPeerUntil_, unfinished);
  const bool looks = !needsPeer && staging_.takeTurnToLook(now);
  if (looks) neededByPeerUntil_ = now + kAwakeForPeer;

  if (progressed || (!isCutOff() && detector_.isSettled())) peer.onHealthy();
  peer.tick(now, needsPeer && isCutOff());
  if (peer.hasLeft()) onPeerLeft();
  std::vector<ControlMessage> overdue = overdueMessages();
  const bool reason = !overdue.empty() || detector_.suspectsPeer() || looks;
  if ((needsPeer || reason) && peer.takeTurnToProbe(now, reason)) connection_.probePeer(std::move(overdue));
}

bool RouteManager::catchUp() {
  if (!peer.isLeaving() && !detector_.suspectsRoute()) return false;
  for (Transport* transport : routes_.openTransports()) transport->catchUp();
  return true;
}

bool RouteManager::needsTick() const {
  return !peer.isLeaving() && (!detector_.isSettled() || !controlIsFlushed_ || isRecovering() || staging_.needsTick() ||
                               now_ < neededByPeerUntil_);
}

void RouteManager::handleEvents(Time now, bool needsPeer) {
  now_ = now;
  for (RouteEvent& event : connection_.events.take()) std::visit([this](auto& one) { on(one); }, event);
  // Lanes also break when the peer closes in good order, so their faults wait until someone cares.
  const bool inDemand = needsPeer || now < neededByPeerUntil_;
  forEachBit(inDemand ? routes_.trusted() : 0, [&](uint32_t route) {
    const std::string why = std::exchange(recoveries_[route].fault, {});
    if (!why.empty()) onFault(route, Cause::kLane, why);
  });
  afterEvents(inDemand);
  controlIsFlushed_ = routes_.flushControl();
}

void RouteManager::on(LaneFailed& event) {
  const Route& route = routes_[event.id.route];
  std::string& fault = recoveries_[event.id.route].fault;
  if (route.isOpen() && event.id.generation == route.generation && fault.empty()) fault = std::move(event.why);
}

void RouteManager::on(ControlArrived& event) {
  const ControlMessage& message = event.message;
  if (message.kind == ControlMessage::kPing) return;
  if (message.route >= routes_.size()) throw Error(Fault::kRemote, "the peer wrote of a route that is not there");
  if (!onControl(event))
    throw Error(Fault::kRemote, "the peer sent a control message of kind {}", uint32_t{message.kind});
}

void RouteManager::on(ProbedByPeer& event) {
  neededByPeerUntil_ = now_ + kAwakeForPeer;
  staging_.onPeersOutage(event.outageSince);
}

void RouteManager::on(ProbeResult& event) {
  peer.onProbe(event.liveness, now_);
  staging_.onPeersOutage(event.outageSince);
  closeDelivered_ |= event.deliveredClose;
}

// An open route is not working, unless that is only because the peer has closed.
void RouteManager::onFault(uint32_t route, Cause cause, const std::string& why) {
  if (peer.checkClosed(now_)) {
    brokenAfterClose_ |= bit(route);
    return;
  }
  // A route that has carried nothing yet may have opened only at this end.
  if (!failover_ && routes_[route].state() != RouteState::kSyncing)
    throw Error(Fault::kRemote, "route {} failed: {}", routes_[route].health().label(), why);
  giveUp(route, cause, why);
}

// After this, the route touches no memory at this end.
void RouteManager::stopLanes(uint32_t route) {
  routes_[route].transport->quiesce(completions_);
  routes_.apply(route, routes_[route].onStandby ? RouteTrigger::kRelease : RouteTrigger::kFail);
  detector_.forget(route);
  recoveries_[route].fault.clear();
}

void RouteManager::repeatPending() {
  for (const Recovery& recovery : recoveries_) {
    if (recovery.pending) routes_.sendControl(kAllRoutes, *recovery.pending);
  }
}

bool RouteManager::isExpected(const LaneId& id) const {
  const Route& route = routes_[id.route];
  return id.generation == route.generation &&
         (id.lane == 0 ? route.state() == RouteState::kConnecting : route.isOpen());
}

bool RouteManager::attach(LaneOpened& event) {
  const LaneId& id = event.id;
  if (!isExpected(id)) {
    event.lane->reject();
    return false;
  }
  Route& route = routes_[id.route];
  route.transport->attach(id, std::move(event.lane), completions_);
  if (id.lane == kControlLane) {
    routes_.controlLane = id.route;
    // The eager messages that are repeated on it may be more than a stream holds unread.
    if (std::exchange(hadControlLane_, true)) neededByPeerUntil_ = now_ + kAwakeForPeer;
  } else if (id.lane == 0) {
    routes_.apply(id.route, RouteTrigger::kOpen);
    route.onStandby = route.role == RouteRole::kFallback;
    route.lastError.clear();
    recoveries_[id.route].leftForFault = false;
    repeatPending();
  }
  return true;
}

// The sender.

SendRouteManager::SendRouteManager(RouteTable& routes, Connection& connection, Completions& completions,
                                   Scheduler& scheduler, const Sequence& nextCts, const Settings& settings, Log& log,
                                   telemetry::Totals& totals)
    : RouteManager(routes, connection, completions, settings),
      scheduler_(scheduler),
      nextCts_(nextCts),
      totals_(totals),
      reconnector_(routes, connection, log) {}

// Step 1, quiesce. `why` is empty for a route that is only no longer needed.
void SendRouteManager::giveUp(uint32_t route, Cause cause, const std::string& why) {
  stopSending(route);
  recordFault(route, cause, why);
  reconnector_.onClosed(route, cause, now_);
  recoveries_[route].pending = {ControlMessage::kQuiesce, route, routes_[route].generation,
                                static_cast<uint32_t>(cause)};
  unreported_[route] = bit(kMaxLanesPerRoute) - 1;
  repeatPending();
  ++totals_.quiesced;
  if (why.empty()) return;
  recordFailover(route, why);
  ++totals_.failovers;
}

void SendRouteManager::stopSending(uint32_t route) {
  stopLanes(route);
  scheduler_.complete(completions_);
  scheduler_.stop(route);
  if (filledBefore_) scheduler_.acknowledgeFilled(*filledBefore_);
}

bool SendRouteManager::onControl(const ControlArrived& event) {
  const ControlMessage& message = event.message;
  if (message.kind == ControlMessage::kSuspect) {
    onSuspect(message);
  } else if (message.kind == ControlMessage::kReport) {
    onReport(message);
  } else if (message.kind == ControlMessage::kClose) {
    onClose(message);
  } else {
    return false;
  }
  return true;
}

void SendRouteManager::onSuspect(const ControlMessage& message) {
  const Route& route = routes_[message.route];
  if (route.isOpen() && message.concerns(route.generation))
    return onFault(message.route, message.cause(), peersReason(message.cause()));
  // This end has no such lanes, but the receiver has: their opening may have failed only here. It is told to stop them.
  routes_.sendControl(kAllRoutes, {ControlMessage::kQuiesce, message.route, message.serial,
                                   static_cast<uint32_t>(Cause::kAdministrative)});
}

// Step 3, replay.
void SendRouteManager::onReport(const ControlMessage& message) {
  std::optional<ControlMessage>& pending = recoveries_[message.route].pending;
  uint32_t& unreported = unreported_[message.route];
  if (!pending || !has(unreported, message.lane) || !message.concerns(pending->serial)) return;
  if ((unreported &= ~bit(message.lane)) == 0) {
    pending.reset();
    if (recoveries_[message.route].leftForFault) connection_.onRouteLost(message.route);
  }
  const uint32_t replays = scheduler_.reconcile(message.route, message.lane, message.value);
  replays_ += replays;
  totals_.replays += replays;
  activateIfReconciled(message.route);
}

// New lanes carry no slice while one of the old lanes' is in doubt, so the receiver's counts stand still meanwhile.
void SendRouteManager::activateIfReconciled(uint32_t route) {
  if (routes_[route].state() != RouteState::kSyncing || scheduler_.queue(route).hasInFlight()) return;
  routes_.apply(route, RouteTrigger::kReconcile);
  scheduler_.onActiveRoutesChanged();
}

void SendRouteManager::onClose(const ControlMessage& message) {
  // Eager messages may have filled buffers whose CTS has not come.
  const Sequence latest = nextCts_ + kEagerWindowMessages;
  filledBefore_ = latest - std::min(latest, (latest - message.serial) % ControlMessage::kSerials);
  scheduler_.acknowledgeFilled(*filledBefore_);
  forEachBit(routes_.open(), [&](uint32_t route) { activateIfReconciled(route); });
  peer.probeSoon();
}

// No more acknowledgements will come, so the receiver's kClose must stand for them.
void SendRouteManager::onPeerLeft() {
  if (filledBefore_ && scheduler_.busy()) forEachBit(routes_.open(), [&](uint32_t route) { stopSending(route); });
}

void SendRouteManager::afterEvents(bool inDemand) {
  if (peer.isLeaving()) return;

  // What one connection has found out spares the others the wait.
  inDemand = inDemand || std::exchange(wasUsed_, false);
  const RouteMask down = routes_.where(inDemand && failover_ ? routes_.open() : 0,
                                       [](const Route& route) { return route.health().isInOutage(); });
  forEachBit(down != routes_.open() ? down : 0,
             [&](uint32_t route) { giveUp(route, Cause::kAdministrative, routes_[route].health().lastError()); });

  const RouteMask unneeded = reconnector_.update({.inDemand = inDemand,
                                                  .scheduler = scheduler_.demand,
                                                  .suspicious = detector_.suspectsRoute(),
                                                  .peerAnsweredAt = peer.answeredAt()},
                                                 now_);
  scheduler_.demand.usedFallback = false;
  forEachBit(unneeded, [&](uint32_t route) { giveUp(route, Cause::kAdministrative, ""); });
}

void SendRouteManager::on(LaneOpened& event) {
  const LaneId& id = event.id;
  if (!attach(event)) return;
  scheduler_.complete(completions_);
  if (id.isExtra()) return scheduler_.queue(id.route).onLane(id.lane, /*open=*/true, now_);
  if (id.lane == 0) routes_.sendControl(bit(id.route), {ControlMessage::kOpened, id.route, id.generation});
  activateIfReconciled(id.route);
  reconnector_.onOpened(id, now_);
}

void SendRouteManager::on(LaneRefused& event) {
  const LaneId& id = event.id;
  if (!isExpected(id) || peer.checkClosed(now_)) return;
  id.isExtra() ? scheduler_.queue(id.route).onLane(id.lane, /*open=*/false, now_) : reconnector_.onRefused(event, now_);
}

// The receiver.

// The lanes go on taking slices until the sender has stopped its own.
void RecvRouteManager::giveUp(uint32_t route, Cause cause, const std::string& why) {
  // A broken lane is not held against the route, since the sender's own quiesce breaks them too, ahead of its kQuiesce.
  recordFault(route, cause == Cause::kLane ? Cause::kAdministrative : cause, why);
  routes_.apply(route, RouteTrigger::kSuspect);
  suspectedAt_ = now_;
  const ControlMessage message{ControlMessage::kSuspect, route, routes_[route].generation,
                               static_cast<uint32_t>(cause)};
  recoveries_[route].pending = message;
  routes_.sendControl(kAllRoutes, message);
}

std::vector<ControlMessage> RecvRouteManager::overdueMessages() const {
  std::vector<ControlMessage> overdue;
  for (const Recovery& recovery : recoveries_) {
    if (recovery.pending && (isCutOff() || now_ >= suspectedAt_ + kSuspectOverdue))
      overdue.push_back(*recovery.pending);
  }
  return overdue;
}

bool RecvRouteManager::onControl(const ControlArrived& event) {
  const ControlMessage& message = event.message;
  if (message.kind == ControlMessage::kQuiesce) {
    onQuiesce(message, event.arrivedOn);
  } else if (message.kind == ControlMessage::kOpened) {
    onOpened(message);
  } else if (message.kind == ControlMessage::kLoss) {
    routes_[message.route].shared->rate.rail().link.loss->onReport(message.value, now_);
  } else if (message.kind == ControlMessage::kRate) {
    SharedRoute& route = *routes_[message.route].shared;
    RailLoad& rail = route.rate.rail();
    if (const auto report = decodeRate(message, rail.link.sharers))
      rail.comparison.onReport(route.health.place().peerHost, *report, now_);
  } else {
    return false;
  }
  return true;
}

// Step 2, report.
void RecvRouteManager::onQuiesce(const ControlMessage& message, std::optional<uint32_t> arrivedOn) {
  const Route& route = routes_[message.route];
  if (route.isOpen() && message.concerns(route.generation)) {
    const bool knewAlready = route.state() == RouteState::kSuspect;
    const std::string why = knewAlready               ? route.lastError
                            : route.health().isDown() ? route.health().lastError()
                                                      : peersReason(message.cause());
    stopReceiving(message.route);
    recordFault(message.route, message.cause(), why);
    // It counts as a failover if either end knows of a fault.
    if (message.cause() != Cause::kAdministrative || knewAlready || route.health().isDown()) {
      recordFailover(message.route, why);
      if (arrivedOn) connection_.onRouteLost(message.route);
    }
  }
  // A repeated message may name a generation that is long over. The sender then takes no notice of the answer.
  for (uint32_t lane = 0; arrivedOn && lane < kMaxLanesPerRoute; ++lane) {
    routes_.sendControl(bit(*arrivedOn), {ControlMessage::kReport, message.route, message.serial,
                                          route.transport->arrivals(lane), lane});
  }
}

void RecvRouteManager::stopReceiving(uint32_t route) {
  stopLanes(route);
  completions_.push_back({Completion::kRouteClosed, static_cast<uint8_t>(route)});
  recoveries_[route].pending.reset();
  saidClose_ &= ~bit(route);
  holdDownUntil_ = now_ + connection_.terms.routeTimeout;
}

// No kQuiesce will come, and a flush on a broken route ends only when that is stopped. A control lane stays, since
// eager messages may be waiting in it.
void RecvRouteManager::onPeerLeft() {
  forEachBit(brokenAfterClose_ & routes_.open(), [&](uint32_t route) {
    if (!routes_[route].transport->traits.hasControlLane) stopReceiving(route);
  });
}

void RecvRouteManager::on(LaneOpened& event) {
  const LaneId& id = event.id;
  Route& route = routes_[id.route];
  if (id.lane == 0 && id.generation > route.generation) {
    // The sender opens a generation only after it has stopped the last, so this stands for a kQuiesce too.
    if (route.isOpen()) stopReceiving(id.route);
    if (route.state() != RouteState::kConnecting) routes_.apply(id.route, RouteTrigger::kConnect);
    route.generation = id.generation;
  }
  if (!attach(event) || id.isExtra()) return;
  completions_.push_back({Completion::kRouteOpened, static_cast<uint8_t>(id.route)});
}

// This end has a lane before the sender does. CTS messages that moved to it then would wait unread.
void RecvRouteManager::onOpened(const ControlMessage& message) {
  const Route& route = routes_[message.route];
  if (route.state() != RouteState::kSyncing || !message.concerns(route.generation)) return;
  routes_.apply(message.route, RouteTrigger::kReconcile);
  completions_.push_back({Completion::kRouteOpened, static_cast<uint8_t>(message.route)});
}

// The kClose goes on every open route. Soon after a fault, or after a call from the sender, it also goes by a probe,
// since a lane that takes it may be one that the sender has given up.
bool RecvRouteManager::announceClose(Sequence unfilled, Time now) {
  if (closeDelivered_) return true;
  const ControlMessage close{ControlMessage::kClose, 0, static_cast<uint32_t>(unfilled)};
  if (!isRecovering() && now >= holdDownUntil_ && !isNeededByPeer(now)) {
    bool peerHasAcks = true;
    bool delivered = false;
    forEachBit(routes_.open(), [&](uint32_t route) {
      const AckProgress progress = routes_[route].transport->progress();
      peerHasAcks &= progress.peerHasAcks;
      delivered |= has(saidClose_, route) && controlIsFlushed_ && !progress.lanes[0].waiting;
    });
    if (peerHasAcks || delivered) return true;
  } else if (now >= nextCloseProbe_) {
    nextCloseProbe_ = now + kCloseProbePeriod;
    connection_.probePeer({close});
  }
  routes_.sendControl(~std::exchange(saidClose_, routes_.open()), close);
  controlIsFlushed_ = routes_.flushControl();
  return false;
}

// The log and the counters.

// The route's health tells the process's other connections, and the log.
void RouteManager::recordFault(uint32_t route, Cause cause, const std::string& why) {
  routes_[route].lastError = why;
  if (cause == Cause::kLane) {
    routes_[route].health().onLaneFailure(why, now_);
  } else if (cause != Cause::kAdministrative) {
    routes_[route].health().onFailure(why, now_);
  }
}

void RouteManager::recordFailover(uint32_t route, const std::string& why) {
  ++recoveries_[route].failovers;
  recoveries_[route].leftForFault = true;
  lastFailover_ = text("{}: {}", routes_[route].health().label(), why);
  lastFailoverAt_ = now_;
}

void RouteManager::describe(telemetry::ConnectionRecord& record) const {
  static_assert(telemetry::kMostRoutes == kMaxRoutes);
  record.peerLeft = peer.isLeaving() ? 1 : 0;
  record.replays = replays_;
  record.routeCount = routes_.size();
  record.failovers = 0;
  for (uint32_t index = 0; index < routes_.size(); ++index) {
    const Route& route = routes_[index];
    const bool doubted = route.isOpen() ? route.state() == RouteState::kSuspect
                                        : recoveries_[index].leftForFault || route.health().isDown();
    telemetry::RouteRecord& described = record.routes[index];
    described.remote = route.remoteRail;
    described.rail = route.shared->rail.index;
    described.state =
        doubted || !route.health().railIsUp() ? telemetry::RouteStatus::kDown : telemetry::RouteStatus::kStandby;
    described.lastResort = route.role == RouteRole::kFallback ? 1 : 0;
    described.failovers = recoveries_[index].failovers;
    record.failovers += described.failovers;
  }
  record.lastFailoverAt = telemetry::stampOf(lastFailoverAt_);
  record.lastCause.set(lastFailover_);
}

}  // namespace braid
