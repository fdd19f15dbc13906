#include "handshake/route_search.h"
#include "verbs/send_lanes.h"

namespace braid {
namespace {

using namespace std::chrono_literals;

class VerbsSearch final : public RouteSearch {
 public:
  explicit VerbsSearch(Call& call) : RouteSearch(call, /*rdma=*/true) {}

  Task<Established<SendLanes>> commit() override {
    Established<SendLanes> established{
        .peer = call_.theirs.host, .traits = verbs::traits(call_.services.settings.batch), .routes = routeUses()};
    Commit commit;
    verbs::Bundles bundles;
    for (Trial* trial : chosen_) {
      commit.routes.push_back(trial->tickets);
      bundles.push_back(std::move(trial->bundle));
    }
    auto lanes = std::make_unique<verbs::SendQueues>(std::move(bundles), call_.services.nccl);
    commit.ring = lanes->ringAddress();
    co_await call_.channel.send(commit);
    co_await call_.channel.receive<Ready>();
    lanes->adoptLifeline(call_.channel.release().release());
    established.lanes = std::move(lanes);
    co_return established;
  }

 private:
  // Two lanes take two paths through a fabric, and both ports of a bond.
  uint32_t defaultLanes(size_t /*routes*/) const override {
    const int asked = call_.services.nccl.queuePairs;
    if (asked > static_cast<int>(kMaxLanesPerRoute)) {
      call_.services.log.warnOnce(text("NCCL_IB_QPS_PER_CONNECTION={} is cut to {}", asked, kMaxLanesPerRoute));
    }
    return asked == 0 ? 2 : std::min<uint32_t>(asked, kMaxLanesPerRoute);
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
  VerbsOffer makeOffer(const std::vector<Trial*>& trials) {
    Services& services = call_.services;
    const auto choose = [&](int variable, int most) {
      const int value = variable >= 0 ? variable : call_.trafficClass;
      return static_cast<uint8_t>(value >= 0 && value <= most ? value : 0);
    };
    VerbsOffer offer{choose(services.nccl.serviceLevel, 15), choose(services.nccl.trafficClass, 255)};
    for (Trial* trial : trials) {
      const Pair pair = trial->pair;
      auto spec = services.bundleSpec(pair.local, call_.mine.endpoints[pair.local], call_.theirs,
                                      call_.theirs.endpoints[pair.remote]);
      spec.path.serviceLevel = offer.serviceLevel;
      spec.path.trafficClass = offer.trafficClass;
      try {
        trial->bundle = std::make_unique<verbs::Bundle>(verbs::Bundle::End::kSender, spec, trial->lanes, services.nccl);
        trial->tickets = {++call_.lastTicket};
        offer.routes.push_back({call_.lastTicket, pair, trial->bundle->info()});
      } catch (const Error& error) {
        trial->failure = error;
      }
    }
    return offer;
  }

  Task<> prove(Trial& trial, const VerbsAnswer::Route& answer, size_t routes) {
    EventLoop& loop = call_.services.loop;
    verbs::Bundle& bundle = *trial.bundle;
    try {
      if (answer.lanes.empty()) throw Error(answer.failure.fault, "the peer says: {}", answer.failure.reason);
      const Duration retryTime = call_.services.retryTime(routes);
      const std::function<void()> connect = [&] { bundle.connect(answer.lanes, retryTime); };
      co_await loop.offload(connect);
      bundle.probe(answer.scratch);
      const Time deadline = loop.now() + call_.services.probeTimeout() / 5;
      for (Duration pause = 50us; !bundle.probed(); pause = std::min<Duration>(2 * pause, 10ms)) {
        if (loop.now() >= std::max(deadline, patience())) {
          throw Error(
              Fault::kRemote,
              "the queue pairs came up but a probe got no answer; check the link, the GIDs and the switches' MTU");
        }
        co_await loop.sleep(pause);
      }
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
