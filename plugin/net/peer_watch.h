#pragma once

#include "net/route_book.h"

namespace braid {

// Tells a peer that has left from one that is out of reach, and both from one that is stopped or busy. The first two
// end a connection that needs them. The others never do.
class PeerWatch {
 public:
  PeerWatch(const RouteBook& book, Mailbox& mailbox, const FaultRules& rules)
      : book_(book), mailbox_(mailbox), rules_(rules) {}

  // Looks now, and returns whether the peer is known to have closed or exited.
  bool look(Time now);
  bool isLeaving() const { return leftAt_.has_value(); }
  // And its last slices and acknowledgements, which take other ways than that news, have had time to come.
  bool hasLeft() const { return left_; }
  void throwIfLeft() const;

  // Throws once the connection has been `cutOff` for too long.
  void tick(Time now, bool cutOff);
  // From the last tick's time. It starts the wait for a route anew.
  void onWell() { routeless_ = {}; }

  // Whether to knock now, if there is a `reason` or this has its own.
  bool takeTurnToKnock(Time now, bool reason);
  void doubt() { doubts_ = true; }
  // When the peer's threads first answered a knock, since the connection was cut off.
  std::optional<Time> answeredAt() const { return answeredAt_; }

 private:
  bool seemsStopped(Contact contact, Time now);

  const RouteBook& book_;
  Mailbox& mailbox_;
  const FaultRules& rules_;

  bool left_ = false;
  std::optional<Time> leftAt_;
  Time nextLook_{};
  bool doubts_ = false;
  Time nextKnock_{};
  Time nextTug_{};
  bool lifelineHolds_ = false;
  bool cutOff_ = false;
  std::optional<Time> answeredAt_;
  Time tickedAt_{};
  Duration routeless_{};
};

}  // namespace braid
