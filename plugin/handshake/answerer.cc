#include "handshake/answerer.h"

#include "handshake/annex.h"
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

// NCCL never compares its ranks' choices, and hangs or corrupts data if they differ.
void checkTunedAlike(const Introduction& mine, const Introduction& theirs) {
  if (mine.tunerDigest == theirs.tunerDigest) return;
  throw Error(Fault::kUsage,
              "the ranks are tuned differently: {} has the digest {} and {} has {}; give all ranks the same "
              "BRAID_PROFILE, NCCL_TUNER_CONFIG_FILE, BRAID_PARTITION_SIZE and NCCL_ENV_PLUGIN, and the same files",
              mine.host, mine.tunerDigest, theirs.host, theirs.tunerDigest);
}

class Answerer {
 public:
  Answerer(Services& services, Channel& channel, Invitation& invitation, const Introduction& theirs)
      : services_(services),
        channel_(channel),
        invitation_(invitation),
        theirs_(theirs),
        reserved_(std::in_place, services.budget(invitation.mine.hasRdma() && theirs.hasRdma())) {}

  Task<Established<ReceiveLanes>> run() {
    Introduction mine = invitation_.mine;
    mine.extraLanes = reserved_->resize(theirs_.extraLanes, theirs_.lanesWereSet);
    co_await channel_.send(mine);
    while (true) {
      Channel::Received received = co_await channel_.receiveAny();
      if (received.type == MessageType::kVerbsOffer) {
        const VerbsOffer offer = VerbsOffer::read(received.body);
        co_await answerOffer(offer);
      } else if (received.type == MessageType::kCommit) {
        const Commit commit = Commit::read(received.body);
        reserved_.reset();
        for (const Commit::Route& route : commit.routes) check(route.pair, commit.verbs);
        for (const Pair pair : commit.lastResort) check(pair, /*rdma=*/false);
        if (invitation_.mine.forbidsTcp && (!commit.verbs || !commit.lastResort.empty()))
          throw Error(Fault::kUsage, "BRAID_TRANSPORT=verbs forbids TCP");
        if (commit.verbs) co_return co_await commitVerbs(commit);
        co_return co_await commitTcp(commit);
      } else {
        throw Error(Fault::kRemote, "a handshake message came out of turn");
      }
    }
  }

 private:
  struct Offered {
    Pair pair;
    std::unique_ptr<verbs::Bundle> bundle;
  };

  void check(Pair pair, bool rdma) const {
    const auto& mine = invitation_.mine.endpoints;
    const auto [dialers, ours] = pair;
    if (dialers >= theirs_.endpoints.size() || ours >= mine.size() || (mine[ours].link != Link::kIp) != rdma ||
        mine[ours].link != theirs_.endpoints[dialers].link) {
      throw Error(Fault::kRemote, "the peer offered a route between endpoints that don't exist or don't match");
    }
  }

  Services::Ends endsOf(Pair pair) const {
    return {pair.remote, invitation_.mine.endpoints[pair.remote], theirs_.endpoints[pair.local], theirs_.host};
  }

  verbs::Bundle::Spec specOf(Pair pair) {
    if (!ring_) ring_ = verbs::makeOnOwnPages<verbs::AdvertRing>();
    return services_.bundleSpec(endsOf(pair), ring_);
  }

  RouteUse useOf(Pair pair, uint32_t lanes) const {
    RouteUse use = services_.use(endsOf(pair), lanes);
    if (lanes != 0) use.health->onProven(services_.loop.now());
    return use;
  }

  Task<> answerOffer(const VerbsOffer& offer) {
    for (const VerbsOffer::Route& route : offer.routes) check(route.pair, /*rdma=*/true);
    VerbsAnswer answer;
    answer.routes.resize(offer.routes.size());
    std::vector<Task<std::unique_ptr<verbs::Bundle>>> connecting;
    for (size_t i = 0; i < offer.routes.size(); ++i) {
      connecting.push_back(answerRoute(services_, specOf(offer.routes[i].pair), offer, offer.routes[i], 0,
                                       services_.retryTime(offer.routes.size()), answer.routes[i]));
    }
    for (size_t i = 0; i < offer.routes.size(); ++i) {
      auto bundle = co_await connecting[i];
      if (bundle) offered_[offer.routes[i].ticket] = {offer.routes[i].pair, std::move(bundle)};
    }
    co_await channel_.send(answer);
  }

  Task<Established<ReceiveLanes>> commitVerbs(const Commit& commit) {
    Established<ReceiveLanes> link{.peer = theirs_.host, .peerIdentity = theirs_.identity(), .id = theirs_.connection};
    Envoy::Brief brief{invitation_.secret, End::kReceiver, link.mailbox};
    verbs::Bundles bundles;
    for (const auto& [pair, tickets] : commit.routes) {
      Offered offered =
          tickets.empty()
              ? Offered{pair, std::make_unique<verbs::Bundle>(End::kReceiver, specOf(pair), 0, services_.nccl)}
              : redeem(offered_, tickets.front());
      link.routes.push_back(useOf(offered.pair, offered.bundle->laneCount()));
      brief.verbsRoutes.push_back({offered.pair, specOf(offered.pair)});
      bundles.push_back(std::move(offered.bundle));
    }
    for (const Pair pair : commit.lastResort) link.routes.emplace_back(useOf(pair, 0)).duty = Duty::kLastResort;
    if (!commit.lastResort.empty()) {
      brief.sockets = std::make_shared<Nursery<tcp::Socket>>(link.mailbox);
      link.lastResort = {tcp::makeReceiveLanes({}, brief.sockets, services_.pool), tcp::traits(0)};
    }
    auto lanes = std::make_unique<verbs::ReceiveQueues>(std::move(bundles), link.mailbox);
    brief.growth = lanes->growth();
    attachAnnex(link, std::move(brief));
    co_await awaitConfirmation();
    lanes->adoptLifeline(channel_.release().release());
    link.main = {std::move(lanes), verbs::traits(services_.settings.batch)};
    co_return link;
  }

  Task<Established<ReceiveLanes>> commitTcp(const Commit& commit) {
    Established<ReceiveLanes> link{.peer = theirs_.host,
                                   .peerIdentity = theirs_.identity(),
                                   .id = theirs_.connection,
                                   .expressRoute = commit.expressRoute,
                                   .eagerBytes = &services_.bytesOf(channel_.socket())};
    tcp::FirstStreams first{.expressRoute = commit.expressRoute};
    for (const auto& [pair, tickets] : commit.routes) {
      auto& sockets = first.routes.emplace_back();
      for (const Ticket ticket : tickets) sockets.push_back(redeem(invitation_.lanes, ticket));
      link.routes.push_back(useOf(pair, sockets.size()));
    }
    const auto nursery = std::make_shared<Nursery<tcp::Socket>>(link.mailbox);
    attachAnnex(link,
                {.secret = invitation_.secret, .end = End::kReceiver, .mailbox = link.mailbox, .sockets = nursery});
    co_await awaitConfirmation();
    first.express = channel_.release();
    link.main = {tcp::makeReceiveLanes(std::move(first), nursery, services_.pool),
                 tcp::traits(std::min(invitation_.mine.eagerBytes, theirs_.eagerBytes))};
    co_return link;
  }

  void attachAnnex(Established<ReceiveLanes>& link, Envoy::Brief brief) {
    const auto annex = std::make_shared<Annex>(services_, std::move(brief), link.routes, theirs_,
                                               channel_.socket().peerAddress().address);
    annex->takeCalls();
    link.liaison = annex;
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
  std::optional<LaneBudget::Share> reserved_;  // until it is known what the connection takes
  std::shared_ptr<verbs::AdvertRing> ring_;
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
    checkTunedAlike(invitation->mine, theirs);
    services.shareCores();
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
