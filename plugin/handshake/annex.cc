#include "handshake/annex.h"

namespace braid {
namespace {

class QueuePairAnnex final : public Annex {
 public:
  QueuePairAnnex(Services& services, std::span<const RouteUse> uses, std::vector<VerbsRoute> routes,
                 verbs::Growth growth)
      : Annex(services, /*rdma=*/true, uses), routes_(std::move(routes)), growth_(std::move(growth)) {}

 private:
  Task<> build(Channel& channel, Extension place) override {
    const VerbsRoute& route = routes_[place.route];
    const VerbsOffer offer = co_await channel.receive<VerbsOffer>();
    if (offer.routes.size() != 1 || offer.routes.front().pair != route.pair || offer.routes.front().lanes.size() != 1) {
      throw Error(Fault::kRemote, "the offer is not for one lane on route {}", place.route);
    }
    if (place.lane == 0) {
      const std::function<void()> include = [&] { growth_.registry->include(place.route); };
      co_await services_.loop.offload(include);
    }
    VerbsAnswer answer;
    auto bundle = co_await answerRoute(services_, route.spec, offer, offer.routes.front(), place.lane,
                                       services_.laterLanePatience(), answer.routes.emplace_back());
    co_await channel.send(answer);
    if (!bundle) throw Error(Fault::kSystem, "no queue pair could be connected");
    co_await channel.receive<Ready>();
    if (!growth_.nursery->add({place.route, place.lane, std::move(bundle)}))
      throw Error(Fault::kRemote, "the connection has stopped");
    const Ready ready;
    co_await channel.send(ready);
  }

  const std::vector<VerbsRoute> routes_;
  const verbs::Growth growth_;
};

class StreamAnnex final : public Annex {
 public:
  StreamAnnex(Services& services, std::span<const RouteUse> uses, tcp::NewSockets nursery)
      : Annex(services, /*rdma=*/false, uses), nursery_(std::move(nursery)) {}

 private:
  Task<> build(Channel& channel, Extension place) override {
    const Ready ready;
    co_await channel.send(ready);
    nursery_->add({place.route, place.lane, channel.release()});
  }

  const tcp::NewSockets nursery_;
};

}  // namespace

Annex::Annex(Services& services, bool rdma, std::span<const RouteUse> uses)
    : services_(services), places_(services.budget(rdma), uses), routeCount_(uses.size()) {
  for (size_t route = 0; route < uses.size(); ++route) open_ |= uses[route].lanes != 0 ? 1U << route : 0;
}

Task<> Annex::extend(tcp::Socket socket) {
  Channel channel(services_.loop, std::move(socket));
  std::optional<Extension> newPlace;
  try {
    const Extension place = co_await channel.receive<Extension>();
    if (admit(place) == Places::Taken::kNew) newPlace = place;
    co_await build(channel, place);
    open_ |= 1U << place.route;
  } catch (const std::exception& caught) {
    if (newPlace) places_.giveBack(newPlace->route, newPlace->lane);
    channel.refuse(Error::from(caught));
  }
}

// A route's first lane comes before its others, and the first route's carries the adverts for good.
Places::Taken Annex::admit(Extension place) {
  const bool inOrder = place.lane == 0 ? place.route != 0 : (open_ >> place.route & 1) != 0;
  if (place.route >= routeCount_ || !inOrder) {
    throw Error(Fault::kRemote, "there is no place for lane {} on route {}", place.lane, place.route);
  }
  const Places::Taken taken = places_.take(place.route, place.lane);
  if (taken == Places::Taken::kNothing) throw Error(Fault::kSystem, "no lane can be spared");
  return taken;
}

std::shared_ptr<Annex> annexQueuePairs(Services& services, std::span<const RouteUse> uses,
                                       std::vector<VerbsRoute> routes, verbs::Growth growth) {
  return std::make_shared<QueuePairAnnex>(services, uses, std::move(routes), std::move(growth));
}

std::shared_ptr<Annex> annexStreams(Services& services, std::span<const RouteUse> uses, tcp::NewSockets nursery) {
  return std::make_shared<StreamAnnex>(services, uses, std::move(nursery));
}

}  // namespace braid
