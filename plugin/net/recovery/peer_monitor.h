#pragma once

#include "net/route/route.h"

namespace braid {

// Tells a peer that has left from one that is out of reach, and both from one that is stopped or busy. The first two
// end a connection that needs them. The others never do.
class PeerMonitor {
 public:
  PeerMonitor(RouteTable& routes, const Connection& connection) : routes_(routes), connection_(connection) {}

  // Looks now, and returns whether the peer is known to have closed or exited.
  bool checkClosed(Time now);
  bool isLeaving() const { return leftAt_.has_value(); }
  // And its last slices and acknowledgements, which take other ways than that news, have had time to come.
  bool hasLeft() const { return left_; }
  void throwIfLeft() const;

  // Throws once the connection has been `cutOff` for too long.
  void tick(Time now, bool cutOff);
  // Starts the wait for a route anew.
  void onHealthy() { routeless_ = {}; }

  // Whether to probe now, if there is a `reason` or this has its own.
  bool takeTurnToProbe(Time now, bool reason);
  void onProbe(Liveness liveness, Time now);
  void probeSoon() { wantsProbe_ = true; }
  // When the peer's threads first answered a probe, since the connection was cut off.
  std::optional<Time> answeredAt() const { return answeredAt_; }

 private:
  bool seemsStopped(Time now);
  bool keepaliveHolds(Time now);

  RouteTable& routes_;
  const Connection& connection_;
  Liveness liveness_ = Liveness::kUnknown;
  bool left_ = false;
  std::optional<Time> leftAt_;
  Time nextCheck_{};
  bool wantsProbe_ = false;
  Time nextProbe_{};
  Time nextKeepalive_{};
  bool keepaliveHolds_ = false;
  bool cutOff_ = false;
  std::optional<Time> answeredAt_;
  Time tickedAt_{};
  Duration routeless_{};
};

}  // namespace braid
