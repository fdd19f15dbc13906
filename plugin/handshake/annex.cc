#include "handshake/annex.h"

namespace braid {
namespace {

[[noreturn]] void throwStopped() { throw Error(Fault::kRemote, "the connection has stopped"); }

}  // namespace

Task<> Annex::onExtension(Channel& channel, Extension extension) {
  const Place& place = extension.place;
  if (place.route >= routeCount_ || (isVerbs(place.route) && place.lane == kSidePlace)) {
    throw Error(Fault::kRemote, "there is no place for lane {} on route {}", place.lane, place.route);
  }
  const Places::Taken taken = placesOf(place.route).take(place, extension.vital);
  if (taken == Places::Taken::kNothing) throw Error(Fault::kSystem, "no lane can be spared");
  try {
    if (!isVerbs(place.route)) co_return takeStream(channel, place);
    co_await takeQueuePair(channel, place);
  } catch (const std::exception&) {
    if (taken == Places::Taken::kNew) placesOf(place.route).giveBack(place);
    throw;
  }
}

void Annex::takeStream(Channel& channel, const Place& place) {
  const auto confirm = [&] {
    channel.sendAtOnce(Ready{});
    return channel.release();
  };
  if (!brief_.sockets->add(place, confirm)) throwStopped();
}

Task<> Annex::takeQueuePair(Channel& channel, Place place) {
  const VerbsRoute& route = brief_.verbsRoutes[place.route];
  const VerbsOffer offer = co_await channel.receive<VerbsOffer>();
  if (offer.routes.size() != 1 || offer.routes.front().pair != route.pair || offer.routes.front().lanes.size() != 1) {
    throw Error(Fault::kRemote, "the offer is not for one lane on route {}", place.route);
  }
  if (place.lane == 0) {
    const std::function<void()> include = [&] { brief_.growth.registry->include(place.route); };
    co_await services_.loop.offload(include);
  }
  VerbsAnswer answer;
  // The sender tries again by itself, with a new lane.
  auto bundle = co_await answerRoute(services_, route.spec, offer, offer.routes.front(), place.lane, Duration{},
                                     answer.routes.emplace_back());
  co_await channel.send(answer);
  if (!bundle) throw Error(Fault::kSystem, "no queue pair could be connected");
  co_await channel.receive<Ready>();
  if (!brief_.growth.nursery->add(place, [&] { return std::move(bundle); })) throwStopped();
  channel.sendAtOnce(Ready{});
}

}  // namespace braid
