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
  virtual ~Annex() = default;

  // On an admitted stream.
  Task<> extend(tcp::Socket socket);

 protected:
  Annex(Services& services, bool rdma, std::span<const RouteUse> uses);

  // Hands the lane to the connection, and tells the peer.
  virtual Task<> build(Channel& channel, Extension place) = 0;

  Services& services_;

 private:
  Places::Taken admit(Extension place);

  Places places_;
  const size_t routeCount_;
  RouteMask open_ = 0;
};

std::shared_ptr<Annex> annexQueuePairs(Services& services, std::span<const RouteUse> uses,
                                       std::vector<VerbsRoute> routes, verbs::Growth growth);
std::shared_ptr<Annex> annexStreams(Services& services, std::span<const RouteUse> uses, tcp::NewSockets nursery);

}  // namespace braid
