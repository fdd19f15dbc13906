#include "handshake/supplier.h"

namespace braid {
namespace {

// A probe that was lost in an outage would be sent again only after seconds, so a new one is quicker.
constexpr Duration kVitalPatience = std::chrono::seconds(1);

}  // namespace

bool Supplier::order(const Place& place, bool vital) {
  const Places::Taken taken = placesOf(place.route).take(place, vital);
  if (taken == Places::Taken::kNothing) return false;
  const auto self = std::static_pointer_cast<Supplier>(shared_from_this());
  services_.loop.spawn([=] { return fetch(self, {place, vital}, taken == Places::Taken::kNew); });
  return true;
}

// The connection does without a lane that cannot be had, and asks again later.
Task<> Supplier::fetch(std::shared_ptr<Supplier> self, Extension extension, bool isNew) {
  const Place& place = extension.place;
  try {
    Task<> fetching = self->isVerbs(place.route) ? self->fetchQueuePair(extension) : self->fetchStream(extension);
    co_await fetching;
    if (!extension.vital) ++(isNew ? self->services_.lanesAdded : self->services_.lanesReplaced);
  } catch (const std::exception& caught) {
    if (isNew) self->placesOf(place.route).giveBack(place);
    self->brief_.mailbox->postRefusal({place, caught.what(), dynamic_cast<const RouteFailure*>(&caught) != nullptr});
  }
}

Duration Supplier::patienceFor(const Extension& extension) const {
  return extension.vital ? kVitalPatience : services_.laterProbeTimeout();
}

// The kernel gives each stream a new source port.
Task<> Supplier::fetchStream(Extension extension) {
  const Way& way = ways_[extension.place.route - brief_.verbsRoutes.size()];
  tcp::Socket socket = co_await callBy(way, patienceFor(extension));
  Channel channel(services_.loop, std::move(socket), std::nullopt);
  try {
    co_await channel.send(extension);
    co_await channel.receive<Ready>();
  } catch (const std::exception&) {
    channel.socket().abort();  // the peer may have it by now, and would take an orderly end for this end's leaving
    throw;
  }
  brief_.sockets->add(extension.place, [&] { return channel.release(); });
}

Task<> Supplier::fetchQueuePair(Extension extension) {
  const Place& place = extension.place;
  const VerbsRoute& route = brief_.verbsRoutes[place.route];
  if (!services_.host.stateOf(route.pair.local).up) throw RouteFailure({Fault::kRemote, "this host's link is down"});
  const Duration patience = patienceFor(extension);
  tcp::Socket socket = co_await call(patience);
  Channel channel(services_.loop, std::move(socket), std::nullopt);
  co_await channel.send(extension);

  std::unique_ptr<verbs::Bundle> bundle;
  const std::function<void()> make = [&] {
    brief_.growth.registry->include(place.route);
    bundle = std::make_unique<verbs::Bundle>(End::kSender, route.spec, 1, services_.nccl, place.lane);
  };
  co_await services_.loop.offload(make);
  bundle->relabel(nextLabel(bundle->info().front().number));

  const verbs::Path& path = bundle->spec().path;
  VerbsOffer offer{path.serviceLevel, path.trafficClass, path.flowLabel};
  offer.routes.push_back({1, route.pair, bundle->ringAddress(), bundle->info()});
  co_await channel.send(offer);
  const VerbsAnswer answer = co_await channel.receive<VerbsAnswer>();
  const Time noLonger = services_.loop.now();
  try {
    co_await proveRoute(services_, *bundle, answer.routes.front(), patience, patience, noLonger);
  } catch (const Error& error) {
    bundle->discard();
    if (error.fault() == Fault::kRemote) throw RouteFailure(error);
    throw;
  }
  const Ready ready;
  co_await channel.send(ready);
  co_await channel.receive<Ready>();
  brief_.growth.nursery->add(place, [&] { return std::move(bundle); });
}

// Queue pair numbers are reused, so by themselves they could give the very path that is being left.
uint32_t Supplier::nextLabel(uint32_t queuePair) {
  labels_ = (labels_ + queuePair + 1) * 0x9e3779b97f4a7c15;
  return 1 + static_cast<uint32_t>(labels_ >> 32) % verbs::kMaxFlowLabel;
}

}  // namespace braid
