#include "handshake/annex.h"

namespace braid {
namespace {

RouteMask openAmong(std::span<const RouteUse> uses) {
  RouteMask open = 0;
  for (size_t route = 0; route < uses.size(); ++route) open |= uses[route].lanes != 0 ? 1U << route : 0;
  return open;
}

}  // namespace

Annex::Annex(Services& services, std::span<const RouteUse> uses, std::vector<VerbsRoute> routes, verbs::Growth growth)
    : services_(services),
      places_(services.budget(/*rdma=*/true), uses),
      routeCount_(uses.size()),
      open_(openAmong(uses)),
      verbsRoutes_(std::move(routes)),
      growth_(std::move(growth)) {}

Annex::Annex(Services& services, std::span<const RouteUse> uses, tcp::NewSockets nursery)
    : services_(services),
      places_(services.budget(/*rdma=*/false), uses),
      routeCount_(uses.size()),
      open_(openAmong(uses)),
      sockets_(std::move(nursery)) {}

Task<> Annex::extend(tcp::Socket socket) {
  Channel channel(services_.loop, std::move(socket));
  try {
    const Extension place = co_await channel.receive<Extension>();
    admit(place);
    if (!sockets_) co_await addQueuePair(channel, place);
    open_ |= 1U << place.route;
    const Ready ready;
    co_await channel.send(ready);
    if (sockets_) sockets_->add({place.route, place.lane, channel.release()});
  } catch (const std::exception& caught) {
    channel.refuse(Error::from(caught));
  }
}

// A route's first lane comes before its others, and the first route's carries the adverts for good.
void Annex::admit(Extension place) {
  const bool inOrder = place.lane == 0 ? place.route != 0 : (open_ >> place.route & 1) != 0;
  if (place.route >= routeCount_ || !inOrder) {
    throw Error(Fault::kRemote, "there is no place for lane {} on route {}", place.lane, place.route);
  }
  if (!places_.take(place.route, place.lane)) throw Error(Fault::kSystem, "no lane can be spared");
}

Task<> Annex::addQueuePair(Channel& channel, Extension place) {
  const VerbsRoute& route = verbsRoutes_[place.route];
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
                                     answer.routes.emplace_back());
  if (!bundle) throw Error(answer.routes.front().failure.fault, "{}", answer.routes.front().failure.reason);
  co_await channel.send(answer);
  co_await channel.receive<Ready>();
  growth_.nursery->add({place.route, place.lane, std::move(bundle)});
}

}  // namespace braid
