#include "handshake/route_search.h"
#include "verbs/send_lanes.h"

namespace braid {
namespace {

class VerbsSearch final : public RouteSearch {
 public:
  explicit VerbsSearch(Call& call) : RouteSearch(call, /*rdma=*/true) {}

  Task<Established<SendLanes>> commit() override {
    Established<SendLanes> established{
        .peer = call_.theirs.host, .traits = verbs::traits(call_.services.settings.batch), .routes = settle()};
    Commit commit{.standby = standby_};
    verbs::Bundles bundles;
    std::vector<VerbsRoute> routes;
    for (Trial* trial : chosen_) {
      commit.routes.push_back(trial->tickets);
      routes.push_back({trial->pair, trial->bundle->spec()});
      bundles.push_back(std::move(trial->bundle));
    }
    for (const Pair pair : standby_) {
      routes.push_back({pair, specOf(pair)});
      bundles.push_back(
          std::make_unique<verbs::Bundle>(verbs::Bundle::End::kSender, routes.back().spec, 0, call_.services.nccl));
    }
    auto lanes = std::make_unique<verbs::SendQueues>(std::move(bundles), call_.services.nccl);
    established.supply =
        supplyQueuePairs(call_.services, call_.secret, established.routes, {{call_.first.interface}, call_.first.peer},
                         std::move(routes), lanes->growth());
    commit.ring = lanes->ringAddress();
    co_await call_.channel.send(commit);
    co_await call_.channel.receive<Ready>();
    lanes->adoptLifeline(call_.channel.release().release());
    established.lanes = std::move(lanes);
    co_return established;
  }

 private:
  // InfiniBand routes by address, and RoCE v1 has no ports to hash.
  bool isHashed(size_t endpoint) const override {
    const Host& host = call_.services.host;
    const auto& gids = host.portOf(endpoint).gids;
    return host.railOf(endpoint).link == Link::kRoce && std::any_of(gids.begin(), gids.end(), [&](const Gid& gid) {
             return gid.index == host.endpoints()[endpoint].gidIndex && gid.roceVersion != 1;
           });
  }

  Task<> attempt(std::vector<Trial*> trials) override {
    const VerbsOffer offer = makeOffer(trials);
    std::erase_if(trials, [](const Trial* trial) { return trial->failure.has_value(); });
    if (trials.empty()) co_return;
    co_await call_.channel.send(offer);
    const VerbsAnswer answer = co_await call_.channel.receive<VerbsAnswer>();
    if (answer.routes.size() != trials.size()) throw Error(Fault::kRemote, "the peer's answer does not fit the offer");

    startPatience();
    std::vector<Task<>> proofs;
    for (size_t i = 0; i < trials.size(); ++i) proofs.push_back(prove(*trials[i], answer.routes[i], trials.size()));
    for (Task<>& proof : proofs) co_await proof;
  }

  // As in NCCL, the communicator's traffic class stands in for both variables, and the dialer's choice holds.
  uint8_t classFor(int variable, int most) const {
    const int value = variable >= 0 ? variable : call_.trafficClass;
    return static_cast<uint8_t>(value >= 0 && value <= most ? value : 0);
  }
  uint8_t serviceLevel() const { return classFor(call_.services.nccl.serviceLevel, 15); }
  uint8_t trafficClass() const { return classFor(call_.services.nccl.trafficClass, 255); }

  verbs::Bundle::Spec specOf(Pair pair) const {
    auto spec = call_.services.bundleSpec(pair.local, call_.mine.endpoints[pair.local], call_.theirs,
                                          call_.theirs.endpoints[pair.remote]);
    spec.path.serviceLevel = serviceLevel();
    spec.path.trafficClass = trafficClass();
    return spec;
  }

  VerbsOffer makeOffer(const std::vector<Trial*>& trials) {
    VerbsOffer offer{serviceLevel(), trafficClass()};
    for (Trial* trial : trials) {
      const Pair pair = trial->pair;
      try {
        trial->bundle = std::make_unique<verbs::Bundle>(verbs::Bundle::End::kSender, specOf(pair), trial->lanes,
                                                        call_.services.nccl);
        trial->tickets = {++call_.lastTicket};
        offer.routes.push_back({call_.lastTicket, pair, trial->bundle->info()});
      } catch (const Error& error) {
        trial->failure = error;
      }
    }
    return offer;
  }

  Task<> prove(Trial& trial, const VerbsAnswer::Route& answer, size_t routes) {
    try {
      co_await proveRoute(call_.services, *trial.bundle, answer, call_.services.retryTime(routes), patience());
      noteSuccess();
    } catch (const Error& error) {
      trial.failure = error;
      trial.bundle.reset();
    }
  }
};

}  // namespace

std::unique_ptr<RouteSearch> searchVerbs(Call& call) { return std::make_unique<VerbsSearch>(call); }

}  // namespace braid
