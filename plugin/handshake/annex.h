#pragma once

#include "handshake/envoy.h"

namespace braid {

// The receiver's envoy, which takes the lanes that the sender adds to a connection under way.
class Annex final : public Envoy {
 public:
  Annex(Services& services, Brief brief, std::span<const RouteUse> routes, const Introduction& peer,
        const Address& first)
      : Envoy(services, std::move(brief), routes, peer, first), routeCount_(routes.size()) {}

 private:
  Task<> onExtension(Channel& channel, Extension extension) override;
  // Each hands the lane to the connection, and only then does the sender learn that it may use it.
  void takeStream(Channel& channel, const Place& place);
  Task<> takeQueuePair(Channel& channel, Place place);

  const size_t routeCount_;
};

}  // namespace braid
