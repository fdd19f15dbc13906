// What can be wrong with a port, in either medium.
#pragma once

#include "address.h"

namespace braid::sim {

// The part that the port's users can see.
struct Condition {
  GidLayout gids;
  bool down = false;
  bool failed = false;
};

struct Faults {
  bool dropsDepartures() const { return losesOutbound || condition.down || condition.failed; }
  bool dropsArrivals() const { return losesInbound || condition.down || condition.failed; }
  bool delaysArrivals() const { return paused || holdsArrivals; }

  Condition condition;
  bool losesOutbound = false;
  bool losesInbound = false;
  bool paused = false;
  bool holdsArrivals = false;
};

}  // namespace braid::sim
