#include "handshake/route_search.h"
#include "tcp/lanes.h"

namespace braid {
namespace {

class TcpSearch final : public RouteSearch {
 public:
  explicit TcpSearch(Call& call) : RouteSearch(call, /*rdma=*/false) {}

  Task<Established<SendLanes>> commit() override {
    if (chosen_.empty()) co_await followFirstStream();
    Services& services = call_.services;
    Established<SendLanes> established{.peer = call_.theirs.host,
                                       .traits = tcp::traits(std::min(call_.mine.eagerBytes, call_.theirs.eagerBytes)),
                                       .routes = settle(),
                                       .eagerBytes = services.use(call_.channel.socket()).bytes};
    Commit commit{.standby = standby_};
    tcp::RouteSockets sockets;
    std::vector<Way> ways;
    for (Trial* trial : chosen_) {
      commit.routes.push_back(trial->tickets);
      sockets.push_back(std::move(trial->sockets));
      ways.push_back(kernelsWay_.value_or(wayOf(trial->pair)));
    }
    for (const Pair pair : standby_) ways.push_back(wayOf(pair));
    sockets.resize(ways.size());
    const auto nursery = std::make_shared<Nursery<tcp::Socket>>();
    established.supply = supplyStreams(services, call_.secret, established.routes, std::move(ways), nursery);
    co_await call_.channel.send(commit);
    co_await call_.channel.receive<Ready>();
    established.lanes = tcp::makeSendLanes(call_.channel.release(), std::move(sockets), nursery, services.pool);
    co_return established;
  }

 private:
  bool isHashed(size_t /*endpoint*/) const override { return true; }

  Way wayOf(Pair pair) const {
    const EndpointInfo& remote = call_.theirs.endpoints[pair.remote];
    return {{call_.services.host.railOf(pair.local).device, call_.mine.endpoints[pair.local].subnet.address},
            {remote.subnet.address, remote.port}};
  }

  Task<> attempt(std::vector<Trial*> trials) override {
    startPatience();
    std::vector<Task<>> proofs;
    proofs.reserve(trials.size());
    for (Trial* trial : trials) proofs.push_back(openLanes(*trial, wayOf(trial->pair)));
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
      streams.push_back(openStream(call_.services, way.source, way.peer, greeting, patience(), answerBy));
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
    const auto homeOf = [](const Introduction& host) {
      const auto found = std::find_if(host.endpoints.begin(), host.endpoints.end(), [](const EndpointInfo& endpoint) {
        return endpoint.link == Link::kIp && endpoint.role == Role::kHome;
      });
      return found == host.endpoints.end() ? 0 : static_cast<uint32_t>(found - host.endpoints.begin());
    };
    Trial& trial = trials_.emplace_back();
    trial.pair = {homeOf(call_.mine), homeOf(call_.theirs)};
    trial.lanes = lanesFor(trial.pair, 1);
    startPatience();
    kernelsWay_ = {{.interface = call_.first.interface}, call_.first.peer};
    co_await openLanes(trial, *kernelsWay_);
    if (trial.failure)
      throw Error(trial.failure->fault(), "no TCP route works: {}; {}", failures(), trial.failure->what());
    call_.services.log.warnOnce(text("no rail of {} reaches {} by itself, so the kernel chooses the way: {}",
                                     call_.mine.host, call_.theirs.host, failures()));
    chosen_.push_back(&trial);
  }

  std::optional<Way> kernelsWay_;
};

}  // namespace

std::unique_ptr<RouteSearch> searchTcp(Call& call) { return std::make_unique<TcpSearch>(call); }

}  // namespace braid
