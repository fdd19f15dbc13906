#pragma once

#include "handshake/channel.h"
#include "handshake/places.h"
#include "handshake/verbs_link.h"
#include "tcp/lanes.h"
#include "verbs/queues.h"

namespace braid {

// The receiver's side of adding lanes to a connection under way. For the background thread.
class Annex {
 public:
  Annex(Services& services, std::span<const RouteUse> uses, std::vector<VerbsRoute> routes, verbs::Growth growth);
  Annex(Services& services, std::span<const RouteUse> uses, tcp::NewSockets nursery);

  // On an admitted stream.
  Task<> extend(tcp::Socket socket);

 private:
  void admit(Extension place);
  Task<> addQueuePair(Channel& channel, Extension place);

  Services& services_;
  Places places_;
  const size_t routeCount_;
  RouteMask open_ = 0;

  const std::vector<VerbsRoute> verbsRoutes_;
  const verbs::Growth growth_;
  const tcp::NewSockets sockets_;
};

}  // namespace braid
