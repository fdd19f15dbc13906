// On what terms a connection uses the routes that the search has found.
#pragma once

#include "handshake/call.h"

namespace braid {

class RouteTerms {
 public:
  // `routes` share the connection's lanes. The others are measured against the `first`.
  RouteTerms(const Call& call, Pair first, size_t routes) : call_(call), first_(first), routes_(routes) {}

  bool hasFixedRate(Pair pair) const;
  Duty dutyOf(Pair pair, bool onStandby) const;
  // `hashed`: the fabric may put its lanes on different paths.
  RouteUse useOf(Pair pair, uint32_t lanes, Duty duty, bool hashed) const;

 private:
  const Rail& railOf(Pair pair) const { return call_.services.host.railOf(pair.local); }
  const Endpoint& endpointOf(Pair pair) const { return call_.services.host.endpoints()[pair.local]; }

  const Call& call_;
  const Pair first_;
  const size_t routes_;
};

// Appends a verbs connection's TCP routes, if it may have any, and returns their ways.
std::vector<Way> addLastResort(const Call& call, Established<SendLanes>& link, Commit& commit);

}  // namespace braid
