#include "handshake/supplier.h"

#include "handshake/channel.h"
#include "handshake/places.h"
#include "handshake/streams.h"
#include "handshake/verbs_link.h"

namespace braid {
namespace {

// `T` is what the connection's lanes adopt.
template <typename T>
class Supplier : public LaneSupply, public std::enable_shared_from_this<Supplier<T>> {
 public:
  bool order(uint32_t route, uint32_t lane) final {
    const Places::Taken taken = places_.take(route, lane);
    if (taken == Places::Taken::kNothing) return false;
    const bool replaces = taken == Places::Taken::kAgain;
    const Extension place{route, lane};
    services_.loop.spawn([self = this->shared_from_this(), place, replaces] { return fetch(self, place, replaces); });
    return true;
  }

 protected:
  Supplier(Services& services, const Secret& secret, LaneBudget& budget, std::span<const RouteUse> uses,
           std::shared_ptr<Nursery<T>> nursery)
      : services_(services), secret_(secret), places_(budget, uses), nursery_(std::move(nursery)) {}

  virtual const Way& wayFor(uint32_t route) const = 0;
  virtual Task<T> build(Channel& channel, Extension place) = 0;

  Services& services_;

 private:
  // The connection does without a lane that cannot be had, and asks again later.
  static Task<> fetch(std::shared_ptr<Supplier> self, Extension place, bool replaces) {
    Services& services = self->services_;
    typename Nursery<T>::Entry entry{place.route, place.lane};
    try {
      const Way& way = self->wayFor(place.route);
      const Time deadline = services.loop.now() + services.laterLanePatience();
      const Greeting greeting{.secret = self->secret_, .ticket = kLaterLane};
      tcp::Socket socket = co_await openStream(services, way.source, way.peer, greeting, deadline, Time::max());
      Channel channel(services.loop, std::move(socket));
      co_await channel.send(place);
      T made = co_await self->build(channel, place);
      entry.made = std::move(made);
      ++(replaces ? services.lanesReplaced : services.lanesAdded);
    } catch (const std::exception&) {
      if (!replaces) self->places_.giveBack(place.route, place.lane);
    }
    self->nursery_->add(std::move(entry));
  }

  const Secret secret_;
  Places places_;
  const std::shared_ptr<Nursery<T>> nursery_;
};

class QueuePairSupplier final : public Supplier<std::unique_ptr<verbs::Bundle>> {
 public:
  QueuePairSupplier(Services& services, const Secret& secret, std::span<const RouteUse> uses, Way way,
                    std::vector<VerbsRoute> routes, verbs::Growth growth)
      : Supplier(services, secret, services.budget(/*rdma=*/true), uses, std::move(growth.nursery)),
        way_(std::move(way)),
        routes_(std::move(routes)),
        registry_(std::move(growth.registry)) {}

 private:
  const Way& wayFor(uint32_t /*route*/) const override { return way_; }

  Task<std::unique_ptr<verbs::Bundle>> build(Channel& channel, Extension place) override {
    const VerbsRoute& route = routes_[place.route];
    Route& known = services_.routeTo(route.pair.local, route.spec.path.remoteGid);
    if (place.lane == 0 && services_.loop.now() < known.shunnedUntil) throw Error(Fault::kRemote, "the route is dead");
    std::unique_ptr<verbs::Bundle> bundle;
    const std::function<void()> make = [&] {
      registry_->include(place.route);
      bundle = std::make_unique<verbs::Bundle>(verbs::Bundle::End::kSender, route.spec, 1, services_.nccl, place.lane);
    };
    co_await services_.loop.offload(make);
    bundle->relabel(nextLabel(bundle->info().front().number));

    const verbs::Path& path = bundle->spec().path;
    VerbsOffer offer{path.serviceLevel, path.trafficClass, path.flowLabel};
    offer.routes.push_back({1, route.pair, bundle->info()});
    co_await channel.send(offer);
    const VerbsAnswer answer = co_await channel.receive<VerbsAnswer>();
    const Duration patience = services_.laterLanePatience();
    const Time deadline = services_.loop.now() + patience;
    try {
      co_await proveRoute(services_, *bundle, answer.routes.front(), patience, deadline);
    } catch (const Error& error) {
      if (place.lane == 0 && error.fault() == Fault::kRemote) known.shun(services_.loop.now());
      throw;
    }
    const Ready ready;
    co_await channel.send(ready);
    co_await channel.receive<Ready>();
    co_return bundle;
  }

  // Queue pair numbers are reused, so by themselves they could give the very path that is being left.
  uint32_t nextLabel(uint32_t queuePair) {
    labels_ = (labels_ + queuePair + 1) * 0x9e3779b97f4a7c15;
    return 1 + static_cast<uint32_t>(labels_ >> 32) % verbs::kMaxFlowLabel;
  }

  const Way way_;
  const std::vector<VerbsRoute> routes_;
  const std::shared_ptr<verbs::Registry> registry_;
  uint64_t labels_ = 0;
};

// The kernel gives each stream a new source port.
class StreamSupplier final : public Supplier<tcp::Socket> {
 public:
  StreamSupplier(Services& services, const Secret& secret, std::span<const RouteUse> uses, std::vector<Way> ways,
                 tcp::NewSockets nursery)
      : Supplier(services, secret, services.budget(/*rdma=*/false), uses, std::move(nursery)), ways_(std::move(ways)) {}

 private:
  const Way& wayFor(uint32_t route) const override { return ways_[route]; }

  Task<tcp::Socket> build(Channel& channel, Extension /*place*/) override {
    co_await channel.receive<Ready>();
    co_return channel.release();
  }

  const std::vector<Way> ways_;
};

}  // namespace

std::shared_ptr<LaneSupply> supplyQueuePairs(Services& services, const Secret& secret, std::span<const RouteUse> uses,
                                             Way way, std::vector<VerbsRoute> routes, verbs::Growth growth) {
  return std::make_shared<QueuePairSupplier>(services, secret, uses, std::move(way), std::move(routes),
                                             std::move(growth));
}

std::shared_ptr<LaneSupply> supplyStreams(Services& services, const Secret& secret, std::span<const RouteUse> uses,
                                          std::vector<Way> ways, tcp::NewSockets nursery) {
  return std::make_shared<StreamSupplier>(services, secret, uses, std::move(ways), std::move(nursery));
}

}  // namespace braid
