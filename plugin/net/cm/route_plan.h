#pragma once

#include "net/cm/session.h"

namespace braid {

struct PlannedRoute {
  Pair pair;
  RouteConfig config;
};

// Returns a new connection's routes and the terms on which it uses them: the primary one first, and fallbacks last. It
// sends nothing. The first stream has joined the endpoints `first`, so those are a route even against the usual rules.
// Throws if only TCP is possible, and that is forbidden.
std::vector<PlannedRoute> planRoutes(const Session& session, Pair first);

}  // namespace braid
