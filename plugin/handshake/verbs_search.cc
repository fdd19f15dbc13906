#include "handshake/route_search.h"
#include "handshake/route_terms.h"
#include "verbs/send_lanes.h"

namespace braid {
namespace {

class VerbsSearch final : public RouteSearch {
 public:
  explicit VerbsSearch(Call& call) : RouteSearch(call, /*rdma=*/true) {}

  Task<Established<SendLanes>> commit() override {
    Established<SendLanes> link;
    Commit commit{.verbs = true};
    settle(link, commit);
    Envoy::Brief brief;
    verbs::Bundles bundles;
    const auto add = [&](Pair pair, std::unique_ptr<verbs::Bundle> open) {
      brief.verbsRoutes.push_back({pair, specOf(pair)});
      bundles.push_back(open ? std::move(open)
                             : std::make_unique<verbs::Bundle>(End::kSender, specOf(pair), 0, call_.services.nccl));
    };
    for (Trial* trial : chosen_) add(trial->pair, std::move(trial->bundle));
    for (const Pair pair : standby_) add(pair, nullptr);
    auto lanes = std::make_unique<verbs::SendQueues>(std::move(bundles), link.mailbox, call_.services.nccl);
    brief.growth = lanes->growth();

    std::vector<Way> ways = addLastResort(call_, link, commit);
    if (!ways.empty()) {
      brief.sockets = std::make_shared<Nursery<tcp::Socket>>(link.mailbox);
      link.lastResort = {tcp::makeSendLanes({}, brief.sockets, call_.services.pool), tcp::traits(0)};
    }
    attachSupplier(link, std::move(brief), std::move(ways));
    co_await call_.channel.send(commit);
    co_await call_.channel.receive<Ready>();
    lanes->adoptLifeline(call_.channel.release().release());
    link.main = {std::move(lanes), verbs::traits(call_.services.settings.batch)};
    co_return link;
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
    auto spec = call_.services.bundleSpec(call_.endsOf(pair), ring_);
    spec.path.serviceLevel = serviceLevel();
    spec.path.trafficClass = trafficClass();
    return spec;
  }

  VerbsOffer makeOffer(const std::vector<Trial*>& trials) {
    VerbsOffer offer{serviceLevel(), trafficClass()};
    for (Trial* trial : trials) {
      const Pair pair = trial->pair;
      try {
        trial->bundle = std::make_unique<verbs::Bundle>(End::kSender, specOf(pair), trial->lanes, call_.services.nccl);
        trial->tickets = {++call_.lastTicket};
        offer.routes.push_back({call_.lastTicket, pair, trial->bundle->ringAddress(), trial->bundle->info()});
      } catch (const Error& error) {
        trial->failure = error;
      }
    }
    return offer;
  }

  Task<> prove(Trial& trial, const VerbsAnswer::Route& answer, size_t routes) {
    try {
      co_await proveRoute(call_.services, *trial.bundle, answer, call_.services.retryTime(routes),
                          call_.services.laterProbeTimeout(), patience());
      noteSuccess();
    } catch (const Error& error) {
      trial.failure = error;
      trial.bundle.reset();
    }
  }

  const std::shared_ptr<verbs::AdvertRing> ring_ = verbs::makeOnOwnPages<verbs::AdvertRing>();
};

}  // namespace

std::unique_ptr<RouteSearch> searchVerbs(Call& call) { return std::make_unique<VerbsSearch>(call); }

}  // namespace braid
