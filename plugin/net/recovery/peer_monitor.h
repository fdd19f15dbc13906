#pragma once

#include "net/route/route.h"

namespace braid {

// Tells a peer that has left from one that is out of reach, and both from one that is stopped or busy. The first two
// end a connection that needs them. The others never do.
class PeerMonitor {
 public:
  // `advice` ends the error for a connection that has had no route for too long.
  PeerMonitor(RouteTable& routes, const Settings& settings, const std::string& advice)
      : routes_(routes), settings_(settings), advice_(advice) {}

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
  void onProbe(Liveness liveness) { liveness_ = liveness; }
  void probeSoon() { wantsProbe_ = true; }
  // When the peer's threads first answered a probe, since the connection was cut off.
  std::optional<Time> answeredAt() const { return answeredAt_; }

 private:
  bool seemsStopped(Time now);

  RouteTable& routes_;
  const Settings& settings_;
  const std::string& advice_;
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
