// How a route that fails loses no slice and repeats none.
//
// A lost acknowledgement looks like lost data, and NCCL reuses a buffer as soon as it is filled. So nothing is sent
// again until the old lanes can deliver nothing more, and the receiver has said what they brought:
//
//   1. Quiesce. The sender stops the route's lanes, and sends kQuiesce on all other open routes.
//   2. Report. The receiver stops its lanes too, and answers with a kReport for each: how many slices have ever come on
//      it. It also repeats the CTS messages that the route may have lost.
//   3. Replay. The sender acknowledges the slices that have come, and gives the others back to the Scheduler.
//
// Only the sender starts this. A receiver that finds a fault sends kSuspect, and waits. Each message names the route's
// generation, so a late one stops no newer lanes. It can be lost only with the routes that carry it, and it is repeated
// whenever another opens. So there is no timer, and a second fault needs no case of its own.
//
// All of this runs under the comm's lock, and never inside a poll.
#pragma once

#include "net/recovery/failure_detector.h"
#include "net/recovery/peer_monitor.h"
#include "net/recovery/reconnector.h"
#include "net/recovery/staging_gate.h"
#include "net/telemetry/publisher.h"

namespace braid {

// Moves one comm's routes through their states. This is the part that both ends have.
class RouteManager {
 public:
  virtual ~RouteManager() = default;

  // Takes the connection's events, and acts on them. `needsPeer`: the caller is waiting for something.
  void handleEvents(Time now, bool needsPeer);
  // Also looks for silent faults. `progressed`: a request has finished since the last tick.
  void tick(Time now, bool needsPeer, bool progressed, const std::function<StagingGate::Unfinished()>& unfinished);
  // Completions that a thread had in hand when it lost its processor are no silence. So while the next tick may judge a
  // route or the peer, this waits for such threads, and returns true: the comm must poll first.
  bool catchUp();
  // Whether it needs the next tick even if the comm is idle.
  bool needsTick() const;
  // Whether stock's kernel would go on sending for such a connection after an exit.
  bool outlivesExit() const { return routes_[0].transport->traits.outlivesExit; }
  // The peer has lately called, so it is alive and may lack something.
  bool isNeededByPeer(Time now) const { return now < neededByPeerUntil_; }

  virtual bool isCutOff() const { return routes_.trusted() == 0; }
  // For the counters. All routes that work are described as on standby.
  void describe(telemetry::ConnectionRecord& record) const;

  PeerMonitor peer;

 protected:
  struct Recovery {
    std::string fault;                      // that a lane has reported, and that nobody has cared about yet
    std::optional<ControlMessage> pending;  // the sender's kQuiesce or the receiver's kSuspect, until it is answered
    bool leftForFault = false;              // and not open since
    uint32_t failovers = 0;
  };

  // `completions` gets what the lanes had completed when they were stopped or replaced.
  RouteManager(RouteTable& routes, Connection& connection, Completions& completions, const Settings& settings);

  virtual void giveUp(uint32_t route, Cause cause, const std::string& why) = 0;
  // Returns false for a message that this end never gets.
  virtual bool onControl(const ControlArrived& event) = 0;
  virtual void on(LaneOpened& event) = 0;
  virtual void on(LaneRefused& /*event*/) {}
  virtual void afterEvents(bool /*inDemand*/) {}
  virtual void onPeerLeft() = 0;
  // The messages that the routes seem to have lost. They also go by a probe of the peer's listener.
  virtual std::vector<ControlMessage> overdueMessages() const { return {}; }
  virtual bool isRecovering() const = 0;

  void onFault(uint32_t route, Cause cause, const std::string& why);
  void stopLanes(uint32_t route);
  void repeatPending();
  bool isExpected(const LaneId& id) const;
  // Returns false if the lane has come too late, and is dropped.
  bool attach(LaneOpened& event);
  void recordFault(uint32_t route, Cause cause, const std::string& why);
  void recordFailover(uint32_t route, const std::string& why);

  RouteTable& routes_;
  Connection& connection_;
  Completions& completions_;
  const bool failover_;
  FailureDetector detector_;
  std::vector<Recovery> recoveries_;  // for each route
  Time now_{};
  // A burst of requests may begin and end between two ticks. A new comm counts too, so that its spare opens at once.
  bool wasUsed_ = true;
  bool controlIsFlushed_ = true;
  bool closeDelivered_ = false;
  RouteMask brokenAfterClose_ = 0;
  uint32_t replays_ = 0;

 private:
  void on(LaneFailed& event);
  void on(ControlArrived& event);
  void on(ProbedByPeer& event);
  void on(ProbeResult& event);

  StagingGate staging_;
  Time neededByPeerUntil_{};
  bool hadControlLane_ = false;
  std::string lastFailover_;
  Time lastFailoverAt_{};
};

// The sender quiesces routes, replays their slices, and has the Reconnector open others.
class SendRouteManager final : public RouteManager {
 public:
  SendRouteManager(RouteTable& routes, Connection& connection, Completions& completions, Scheduler& scheduler,
                   const Sequence& nextCts, const Settings& settings, Log& log, telemetry::Totals& totals);

  bool isCutOff() const override { return RouteManager::isCutOff() || scheduler_.demand.unroutable; }

 private:
  void giveUp(uint32_t route, Cause cause, const std::string& why) override;
  bool onControl(const ControlArrived& event) override;
  void on(LaneOpened& event) override;
  void on(LaneRefused& event) override;
  void afterEvents(bool inDemand) override;
  void onPeerLeft() override;
  bool isRecovering() const override { return reconnector_.isLeavingFallback(); }

  void stopSending(uint32_t route);
  void onSuspect(const ControlMessage& message);
  void onReport(const ControlMessage& message);
  void onClose(const ControlMessage& message);
  void activateIfReconciled(uint32_t route);

  Scheduler& scheduler_;
  const Sequence& nextCts_;
  telemetry::Totals& totals_;
  Reconnector reconnector_;
  std::array<uint32_t, kMaxRoutes> unreported_{};  // a bit for each lane whose kReport has not come
  std::optional<Sequence> filledBefore_;           // from the receiver's kClose
};

// The receiver reports. Its comm finds among the completions which routes have closed or opened.
class RecvRouteManager final : public RouteManager {
 public:
  RecvRouteManager(RouteTable& routes, Connection& connection, Completions& completions, const Settings& settings)
      : RouteManager(routes, connection, completions, settings) {}

  // For closing: returns whether the sender is sure to learn that all buffers before `unfilled` are filled. If the last
  // acknowledgement was lost, nobody will be here to ask.
  bool announceClose(Sequence unfilled, Time now);

 private:
  void giveUp(uint32_t route, Cause cause, const std::string& why) override;
  bool onControl(const ControlArrived& event) override;
  void on(LaneOpened& event) override;
  void onPeerLeft() override;
  std::vector<ControlMessage> overdueMessages() const override;
  bool isRecovering() const override { return routes_.in(RouteState::kSuspect) != 0; }

  void stopReceiving(uint32_t route);
  void onQuiesce(const ControlMessage& message, std::optional<uint32_t> arrivedOn);
  void onOpened(const ControlMessage& message);

  Time suspectedAt_{};
  Time holdDownUntil_{};  // after a fault, the routes alone are not trusted with a kClose
  Time nextCloseProbe_{};
  RouteMask saidClose_ = 0;  // on this generation's lanes
};

}  // namespace braid
