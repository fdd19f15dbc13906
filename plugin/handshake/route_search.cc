#include "handshake/route_search.h"

#include "handshake/differences.h"
#include "handshake/lane_counts.h"
#include "handshake/route_terms.h"

namespace braid {

RouteSearch::RouteSearch(Call& call, bool rdma)
    : call_(call),
      rdma_(rdma),
      reserved_(std::in_place, call.services.budget(rdma)),
      mostLanes_(1 + reserved_->resize(std::min(call.mine.extraLanes, call.theirs.extraLanes), call.mine.lanesWereSet)),
      pairing_(
          call.mine.endpoints, call.theirs.endpoints, rdma,
          [this](Pair pair) {
            const Health* health = knownHealth(pair);
            return health != nullptr && health->isShunned(call_.services.loop.now()) && !isKnownDown(pair);
          },
          mostRoutes()) {}

// Where lanes are scarce, borrowed routes stay on standby. Those that NCCL or the user chose do not.
size_t RouteSearch::mostRoutes() const {
  const Settings& settings = call_.services.settings;
  if (!settings.routes.empty() || settings.weighting != Weighting::kMeasured) return kMaxMainRoutes;
  const auto& mine = call_.mine.endpoints;
  const size_t home = std::count_if(mine.begin(), mine.end(), [&](const EndpointInfo& endpoint) {
    return isUsable(endpoint, rdma_) && endpoint.role == Role::kHome;
  });
  return std::min<size_t>(std::max<size_t>(home, mostLanes_), kMaxMainRoutes);
}

const Health* RouteSearch::knownHealth(Pair pair) const {
  const Route* route = call_.services.knownRoute(pair.local, call_.theirs.endpoints[pair.remote].subnet.address);
  return route != nullptr ? &route->health : nullptr;
}

// NCCL also connects in mid-job, and so in mid-outage.
bool RouteSearch::isKnownDown(Pair pair) const {
  const Health* health = knownHealth(pair);
  return call_.services.settings.failover &&
         ((health != nullptr && health->isInOutage()) || call_.mine.endpoints[pair.local].down ||
          call_.theirs.endpoints[pair.remote].down);
}

uint32_t RouteSearch::lanesFor(Pair pair, size_t routes) const {
  // Further streams cost a handshake each, and only a busy connection gains by them. It asks for them then.
  if (!rdma_ && !lanesSet(call_.services, pair.local)) return 1;
  const uint32_t wanted = lanesWanted(call_.services, pair.local, routes);
  const bool scarce = mostLanes_ <= call_.mine.extraLanes;
  return scarce ? std::clamp<uint32_t>(mostLanes_ / routes, 1, wanted) : wanted;
}

Task<bool> RouteSearch::run() {
  size_t expected = 0;
  for (auto round = pairing_.nextRound(); !round.empty(); round = pairing_.nextRound()) {
    expected = std::max(expected, round.size());
    std::vector<Trial*> trials;
    for (const Pair pair : round) {
      Trial& trial = trials_.emplace_back();
      trial.pair = pair;
      trial.lanes = lanesFor(pair, expected);
      trial.closed = isKnownDown(pair);
      if (trial.closed) {
        pairing_.prove(pair);
      } else {
        trials.push_back(&trial);
      }
    }
    co_await attempt(trials);
    for (const Trial* trial : trials) record(*trial);
  }
  for (const Pair pair : pairing_.routes()) {
    chosen_.push_back(&*std::find_if(trials_.begin(), trials_.end(),
                                     [&](const Trial& one) { return one.pair == pair && !one.failure; }));
  }
  if (chosen_.empty() && shortage_) throw Error(*shortage_);
  if (!chosen_.empty()) warnOfMismatch();
  co_return !chosen_.empty();
}

void RouteSearch::record(const Trial& trial) {
  Health& health = call_.services.routeTo(call_.endsOf(trial.pair)).health;
  if (!trial.failure) {
    health.onProven(call_.services.loop.now());
    return pairing_.prove(trial.pair);
  }
  appendItem(failures_,
             text("{} to {}: {}", call_.mine.endpoints[trial.pair.local].label(),
                  call_.theirs.endpoints[trial.pair.remote].label(), trial.failure->what()),
             "; ");
  if (trial.failure->fault() == Fault::kRemote) {
    health.onFailure(trial.failure->what(), call_.services.loop.now());
  } else {
    shortage_ = trial.failure;
  }
}

void RouteSearch::warnOfMismatch() const {
  Log& log = call_.services.log;
  if (!failures_.empty()) {
    log.warnOnce(text("some routes from {} to {} don't work, and others are used: {}", call_.mine.host,
                      call_.theirs.host, failures_));
  } else {
    warnOfRailCounts(call_.mine, call_.theirs, rdma_, log);
  }
  const auto differsInMtu = [&](const Trial* trial) {
    return call_.mine.endpoints[trial->pair.local].mtu != call_.theirs.endpoints[trial->pair.remote].mtu;
  };
  if (std::any_of(chosen_.begin(), chosen_.end(), differsInMtu)) warnOfMtus(call_.mine, call_.theirs, log);
}

void RouteSearch::startPatience() {
  const Services& services = call_.services;
  const bool firstRound = failures_.empty() && !anySuccess_;
  patience_ = services.loop.now() + (firstRound ? services.probeTimeout() : services.laterProbeTimeout());
}

void RouteSearch::noteSuccess() {
  anySuccess_ = true;
  patience_ = std::min(patience_, call_.services.loop.now() + call_.services.laterProbeTimeout());
}

void RouteSearch::settle(Established<SendLanes>& link, Commit& commit) {
  reserved_.reset();
  link.peer = call_.theirs.host;
  link.peerIdentity = call_.theirs.identity();
  link.id = call_.mine.connection;
  const RouteTerms terms(call_, chosen_.front()->pair, chosen_.size() + pairing_.standby().size());
  std::vector<Pair> taken;
  for (const Trial* trial : chosen_) {
    const uint32_t lanes = trial->bundle ? trial->bundle->laneCount() : trial->sockets.size();
    const Duty duty = terms.dutyOf(trial->pair, /*onStandby=*/false);
    link.routes.push_back(terms.useOf(trial->pair, lanes, duty, isHashed(trial->pair.local)));
    commit.routes.push_back({trial->pair, trial->tickets});
    taken.push_back(trial->pair);
  }
  if (pairing_.routes().empty()) return;
  const auto standBy = [&](Pair pair, Duty duty) {
    link.routes.emplace_back(terms.useOf(pair, 0, duty, isHashed(pair.local))).onStandby = true;
    commit.routes.push_back({pair});
    standby_.push_back(pair);
    taken.push_back(pair);
  };
  if (!terms.hasFixedRate(taken.front())) {
    for (const Pair pair : pairing_.standby()) standBy(pair, terms.dutyOf(pair, /*onStandby=*/true));
  }
  if (!call_.services.settings.failover) return;
  for (const Pair pair : pairing_.spares(taken)) standBy(pair, Duty::kSpare);
}

void RouteSearch::attachSupplier(Established<SendLanes>& link, Envoy::Brief brief, std::vector<Way> ways) const {
  brief.secret = call_.secret;
  brief.mailbox = link.mailbox;
  const auto supplier = std::make_shared<Supplier>(call_.services, std::move(brief), link.routes, call_.theirs,
                                                   call_.first.way.peer.address, std::move(ways));
  supplier->takeCalls();
  link.liaison = supplier;
}

}  // namespace braid
