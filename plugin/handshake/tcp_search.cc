#include "handshake/route_search.h"
#include "tcp/lanes.h"

namespace braid {
namespace {

class TcpSearch final : public RouteSearch {
 public:
  explicit TcpSearch(Call& call) : RouteSearch(call, /*rdma=*/false) {}

  Task<Established<SendLanes>> commit() override {
    if (std::all_of(chosen_.begin(), chosen_.end(), std::mem_fn(&Trial::closed))) co_await followFirstStream();
    Established<SendLanes> link{.expressRoute = expressRoute(),
                                .eagerBytes = &call_.services.bytesOf(call_.channel.socket())};
    Commit commit{.expressRoute = *link.expressRoute};
    settle(link, commit);
    tcp::FirstStreams first{.expressRoute = commit.expressRoute};
    std::vector<Way> ways;
    for (Trial* trial : chosen_) {
      first.routes.push_back(std::move(trial->sockets));
      ways.push_back(trial == followsKernel_ ? call_.first.way : call_.wayOf(trial->pair));
    }
    for (const Pair pair : standby_) ways.push_back(call_.wayOf(pair));
    const auto nursery = std::make_shared<Nursery<tcp::Socket>>(link.mailbox);
    attachSupplier(link, {.sockets = nursery}, std::move(ways));
    co_await call_.channel.send(commit);
    co_await call_.channel.receive<Ready>();
    first.express = call_.channel.release();
    link.main = {tcp::makeSendLanes(std::move(first), nursery, call_.services.pool),
                 tcp::traits(std::min(call_.mine.eagerBytes, call_.theirs.eagerBytes))};
    co_return link;
  }

 private:
  bool isHashed(size_t /*endpoint*/) const override { return true; }

  // The open route that is most like the first stream's way.
  uint32_t expressRoute() const {
    const Pair first = call_.firstStreamsPair();
    const auto fit = [&](const Trial* trial) {
      return std::tuple(!trial->closed, trial->pair.remote == first.remote, trial->pair.local == first.local);
    };
    return std::max_element(chosen_.begin(), chosen_.end(),
                            [&](const Trial* a, const Trial* b) { return fit(a) < fit(b); }) -
           chosen_.begin();
  }

  Task<> attempt(std::vector<Trial*> trials) override {
    startPatience();
    std::vector<Task<>> proofs;
    proofs.reserve(trials.size());
    for (Trial* trial : trials) proofs.push_back(openLanes(*trial, call_.wayOf(trial->pair)));
    for (Task<>& proof : proofs) co_await proof;
  }

  // A route works if any of its lanes comes up.
  Task<> openLanes(Trial& trial, Way way) {
    const Time answerBy =
        call_.services.loop.now() + std::chrono::milliseconds(call_.services.settings.connectTimeoutMs);
    const Ticket firstTicket = call_.lastTicket + 1;
    std::vector<Task<tcp::Socket>> streams;
    for (uint32_t lane = 0; lane < trial.lanes; ++lane) {
      const Greeting greeting{.secret = call_.secret, .ticket = ++call_.lastTicket};
      streams.push_back(openLane(call_.services, way, greeting, patience(), answerBy));
    }
    for (uint32_t lane = 0; lane < trial.lanes; ++lane) {
      try {
        tcp::Socket socket = co_await streams[lane];
        trial.sockets.push_back(std::move(socket));
        trial.tickets.push_back(firstTicket + lane);
        noteSuccess();
      } catch (const Error& error) {
        trial.failure = error;
      }
    }
    if (!trial.sockets.empty()) trial.failure.reset();
  }

  // No rail reaches the peer by itself, yet the kernel's routing did. NCCL's own transport would go that way.
  Task<> followFirstStream() {
    Trial& trial = trials_.emplace_back();
    trial.pair = call_.firstStreamsPair();
    trial.lanes = lanesFor(trial.pair, 1);
    startPatience();
    followsKernel_ = &trial;
    co_await openLanes(trial, call_.first.way);
    if (trial.failure)
      throw Error(trial.failure->fault(), "no TCP route works: {}; {}", failures(), trial.failure->what());
    if (!failures().empty() || chosen_.empty())
      call_.services.log.warnOnce(text("no rail of {} reaches {} by itself, so the kernel chooses the way: {}",
                                       call_.mine.host, call_.theirs.host, failures()));
    chosen_.push_back(&trial);
  }

  const Trial* followsKernel_ = nullptr;
};

}  // namespace

std::unique_ptr<RouteSearch> searchTcp(Call& call) { return std::make_unique<TcpSearch>(call); }

}  // namespace braid
