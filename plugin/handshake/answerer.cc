#include "handshake/answerer.h"

#include "handshake/channel.h"
#include "tcp/lanes.h"
#include "verbs/receive_lanes.h"
#include "verbs/send_lanes.h"

namespace braid {
namespace {

template <typename T>
T redeem(std::map<Ticket, T>& held, Ticket ticket) {
  auto node = held.extract(ticket);
  if (!node) throw Error(Fault::kRemote, "the peer committed to a lane that it had not opened");
  return std::move(node.mapped());
}

class Answerer {
 public:
  Answerer(Services& services, Channel& channel, Invitation& invitation, const Introduction& theirs)
      : services_(services), channel_(channel), invitation_(invitation), theirs_(theirs) {}

  Task<Established<ReceiveLanes>> run() {
    co_await channel_.send(invitation_.mine);
    while (true) {
      Channel::Received received = co_await channel_.receiveAny();
      if (received.type == MessageType::kVerbsOffer) {
        const VerbsOffer offer = VerbsOffer::read(received.body);
        co_await answerOffer(offer);
      } else if (received.type == MessageType::kCommit) {
        const Commit commit = Commit::read(received.body);
        if (commit.ring) co_return co_await commitVerbs(commit);
        co_return co_await commitTcp(commit);
      } else {
        throw Error(Fault::kRemote, "a handshake message came out of turn");
      }
    }
  }

 private:
  struct Offered {
    size_t endpoint = 0;
    std::unique_ptr<verbs::Bundle> bundle;
  };

  Task<> answerOffer(const VerbsOffer& offer) {
    const auto& mine = invitation_.mine.endpoints;
    for (const VerbsOffer::Route& route : offer.routes) {
      const auto [dialers, ours] = route.pair;
      if (dialers >= theirs_.endpoints.size() || ours >= mine.size() || mine[ours].link == Link::kIp ||
          mine[ours].link != theirs_.endpoints[dialers].link) {
        throw Error(Fault::kRemote, "the peer offered a route between endpoints that don't exist or don't match");
      }
    }
    VerbsAnswer answer;
    answer.routes.resize(offer.routes.size());
    std::vector<Task<>> connecting;
    for (size_t i = 0; i < offer.routes.size(); ++i)
      connecting.push_back(connect(offer, offer.routes[i], answer.routes[i]));
    for (Task<>& task : connecting) co_await task;
    co_await channel_.send(answer);
  }

  Task<> connect(const VerbsOffer& offer, const VerbsOffer::Route& route, VerbsAnswer::Route& answer) {
    const size_t endpoint = route.pair.remote;
    auto spec = services_.bundleSpec(endpoint, invitation_.mine.endpoints[endpoint], theirs_,
                                     theirs_.endpoints[route.pair.local]);
    const int advertClass = services_.nccl.advertTrafficClass;
    spec.path.serviceLevel = offer.serviceLevel;
    spec.path.trafficClass = advertClass >= 0 ? advertClass : offer.trafficClass;
    try {
      auto bundle =
          std::make_unique<verbs::Bundle>(verbs::Bundle::End::kReceiver, spec, route.lanes.size(), services_.nccl);
      const bool needsFlush = !spec.far && services_.host.hasGpuDirect(services_.host.endpoints()[endpoint].rail);
      const Duration patience = services_.retryTime(offer.routes.size());
      const std::function<void()> connect = [&] {
        bundle->connect(route.lanes, patience);
        if (needsFlush) bundle->addLoopback(patience);
      };
      co_await services_.loop.offload(connect);
      answer.lanes = bundle->info();
      answer.scratch = bundle->nic().scratch();
      offered_[route.ticket] = {endpoint, std::move(bundle)};
    } catch (const Error& error) {
      answer.failure = {error.fault(), error.what()};
    }
  }

  Task<Established<ReceiveLanes>> commitVerbs(const Commit& commit) {
    Established<ReceiveLanes> established{.peer = theirs_.host, .traits = verbs::traits(services_.settings.batch)};
    verbs::Bundles bundles;
    for (const auto& tickets : commit.routes) {
      Offered offered = redeem(offered_, tickets.front());
      established.routes.push_back(services_.use(offered.endpoint, offered.bundle->spec().path.remoteGid));
      bundles.push_back(std::move(offered.bundle));
    }
    auto lanes = std::make_unique<verbs::ReceiveQueues>(std::move(bundles), *commit.ring);
    co_await awaitConfirmation();
    lanes->adoptLifeline(channel_.release().release());
    established.lanes = std::move(lanes);
    co_return established;
  }

  Task<Established<ReceiveLanes>> commitTcp(const Commit& commit) {
    if (invitation_.mine.forbidsTcp) throw Error(Fault::kUsage, "BRAID_TRANSPORT=verbs forbids TCP");
    Established<ReceiveLanes> established{
        .peer = theirs_.host,
        .traits = tcp::traits(std::min(invitation_.mine.eagerBytes, theirs_.eagerBytes)),
        .eagerBytes = services_.use(channel_.socket()).bytes};
    tcp::RouteSockets routes;
    for (const auto& tickets : commit.routes) {
      auto& sockets = routes.emplace_back();
      for (const Ticket ticket : tickets) sockets.push_back(redeem(invitation_.lanes, ticket));
      established.routes.push_back(services_.use(sockets.front()));
    }
    co_await awaitConfirmation();
    established.lanes = tcp::makeReceiveLanes(channel_.release(), std::move(routes), services_.pool);
    co_return established;
  }

  // Up to 2.26, NCCL dials several listeners for one shared connection and keeps whichever is ready first. Accepting
  // only what it has taken makes both ends keep the same one.
  Task<> awaitConfirmation() {
    const Ready ready;
    co_await channel_.send(ready);
    std::array<std::byte, 1> mark;
    while (channel_.socket().receive(mark) == 0) {
      if (invitation_.withdrawn) throw Error(Fault::kRemote, "the listener was closed");
      co_await services_.loop.readable(channel_.socket().fd(), services_.loop.now() + std::chrono::milliseconds(200));
    }
  }

  Services& services_;
  Channel& channel_;
  Invitation& invitation_;
  const Introduction& theirs_;
  std::map<Ticket, Offered> offered_;
};

}  // namespace

Task<> answer(Services& services, tcp::Socket socket, std::shared_ptr<Invitation> invitation) {
  Channel channel(services.loop, std::move(socket));
  Introduction theirs;
  bool ours = false;  // a dialer may open several first streams, and goes on with one
  try {
    theirs = co_await channel.receive<Introduction>();
    if (std::exchange(invitation->claimed, true)) throw Error(Fault::kUsage, "this handle has been used already");
    ours = true;
    services.meet(theirs);
    Answerer answerer(services, channel, *invitation, theirs);
    Established<ReceiveLanes> established = co_await answerer.run();
    invitation->outcome.succeed(std::move(established));
  } catch (const std::exception& caught) {
    const Error error = Error::from(caught);
    channel.refuse(error);
    if (ours) invitation->outcome.fail(error.within("accepting " + theirs.host));
  }
  if (ours) invitation->lanes.clear();
}

}  // namespace braid
