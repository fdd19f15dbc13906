#pragma once

#include "handshake/envoy.h"

namespace braid {

// The sender's envoy, which adds lanes to a connection under way. It calls at the peer's listener for each.
class Supplier final : public Envoy {
 public:
  // `ways` has one for each TCP route.
  Supplier(Services& services, Brief brief, std::span<const RouteUse> routes, const Introduction& peer,
           const Address& first, std::vector<Way> ways)
      : Envoy(services, std::move(brief), routes, peer, first), ways_(std::move(ways)) {}

  bool order(const Place& place, bool vital) override;

 private:
  static Task<> fetch(std::shared_ptr<Supplier> self, Extension extension, bool isNew);
  Task<> fetchStream(Extension extension);
  Task<> fetchQueuePair(Extension extension);
  Duration patienceFor(const Extension& extension) const;
  uint32_t nextLabel(uint32_t queuePair);

  const std::vector<Way> ways_;
  uint64_t labels_ = 0;
};

}  // namespace braid
