// The sender's side of adding lanes to a connection under way. It dials the listener again for each.
#pragma once

#include "handshake/verbs_link.h"
#include "tcp/lanes.h"
#include "verbs/queues.h"

namespace braid {

// How to reach the peer's listener.
struct Way {
  tcp::Source source;
  SocketAddress peer;
};

std::shared_ptr<LaneSupply> supplyQueuePairs(Services& services, const Secret& secret, std::span<const RouteUse> uses,
                                             Way way, std::vector<VerbsRoute> routes, verbs::Growth growth);

// `ways` has one for each route.
std::shared_ptr<LaneSupply> supplyStreams(Services& services, const Secret& secret, std::span<const RouteUse> uses,
                                          std::vector<Way> ways, tcp::NewSockets nursery);

}  // namespace braid
