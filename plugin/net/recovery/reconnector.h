#pragma once

#include "common/backoff.h"
#include "net/tx/scheduler.h"

namespace braid {

// Decides which of a sender's closed routes to open, and when: those that are down, those that should relieve a slow
// one, a spare ahead of need, and the fallback. It also keeps a control lane open where the transports need one.
class Reconnector {
 public:
  struct Needs {
    bool inDemand = false;  // one end or the other is waiting, or has just been served
    Scheduler::Demand scheduler;
    bool suspicious = false;  // a route may be dying
    std::optional<Time> peerAnsweredAt;
  };

  Reconnector(RouteTable& routes, Connection& connection, Log& log);
  ~Reconnector();
  Reconnector(const Reconnector&) = delete;
  Reconnector& operator=(const Reconnector&) = delete;

  // Returns the open routes that are no longer needed.
  RouteMask update(const Needs& needs, Time now);
  bool isLeavingFallback() const { return !hasNoMainRoute() && (routes_.open() & routes_.fallback()) != 0; }

  // These take a route's first lane, or its control lane.
  void onOpened(const LaneId& id, Time now);
  void onRefused(const LaneRefused& refusal, Time now);
  void onClosed(uint32_t route, Cause cause, Time now);

 private:
  struct Attempts {
    // What is known against the route.
    enum Verdict : uint8_t {
      kNone,
      kSuspected,  // it was given up for its silence or for one lane, and has not been probed since
      kConfirmed,  // it was reported down, or has failed its last probe
    };

    Verdict verdict = kNone;
    bool hasOpened = false;
    bool vital = true;  // the latest; otherwise the connection can do without it
    Time latestAt{};
    Backoff backoff;  // this connection's own, for trouble that is not the route's as a whole
  };

  bool hasNoMainRoute() const { return (routes_.open() & routes_.main()) == 0; }
  bool connect(uint32_t route, bool vital, Time now);
  void noteLeftOut(const Route& route, const std::string& why);
  void keepSpare(bool vital, Time now);
  void keepCrossings(Time now);
  void keepControlLane(Time now);
  RouteMask controlLanesDetour() const;
  bool needsFallback(const Needs& needs, Time now) const;
  RouteMask keepFallback(const Needs& needs, Time now);
  void setOnFallback(bool onFallback, Time now);
  std::atomic<uint32_t>& fallbackUsers() const {
    return routes_[std::countr_zero(routes_.fallback())].health().fallbackUsers;
  }

  RouteTable& routes_;
  Connection& connection_;
  Log& log_;
  std::vector<Attempts> attempts_;  // for each route
  Backoff optionalBackoff_;
  std::optional<uint32_t> openingControlLane_;  // on this route
  Backoff controlLaneBackoff_;
  bool controlLaneWasLost_ = false;
  bool unroutable_ = false;
  bool onFallback_ = false;
  // The fallback was opened for messages that no open main route may touch. Only its use shows that they go on.
  bool servesUnroutable_ = false;
  Time neededFallbackAt_{};
};

}  // namespace braid
