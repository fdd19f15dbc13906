#include "handshake/route_search.h"

namespace braid {
namespace {

// Two queue pairs take two paths through a fabric, and both ports of a bond. One stream is limited by the cores at its
// ends, and in clouds by a cap on each flow.
constexpr uint32_t kQueuePairsPerRoute = 2;
constexpr size_t kStreamsPerConnection = 4;

// On a route whose lanes differ in speed.
constexpr uint32_t kLanesAroundCongestion = 4;

// A rail that is nominally this much faster than the home rail is worth borrowing even while that is at its best.
constexpr double kMuchFaster = 2;

bool isUsable(const EndpointInfo& endpoint, bool rdma) {
  return (endpoint.link != Link::kIp) == rdma && endpoint.role <= Role::kBorrowed;
}

size_t countUsable(const Introduction& host, bool rdma) {
  return std::count_if(host.endpoints.begin(), host.endpoints.end(),
                       [&](const EndpointInfo& endpoint) { return isUsable(endpoint, rdma); });
}

// The lanes that the user has set for an endpoint's routes.
std::optional<uint32_t> lanesSet(Services& services, size_t endpoint) {
  if (const auto lanes = services.host.endpoints()[endpoint].lanes) return lanes;
  if (services.settings.lanes) return services.settings.lanes;
  const int asked = services.nccl.queuePairs;
  if (asked == 0 || !services.host.railOf(endpoint).isRdma()) return std::nullopt;
  if (asked > static_cast<int>(kMaxLanesPerRoute)) {
    services.log.warnOnce(text("NCCL_IB_QPS_PER_CONNECTION={} is cut to {}", asked, kMaxLanesPerRoute));
  }
  return std::min<uint32_t>(asked, kMaxLanesPerRoute);
}

uint32_t lanesWanted(Services& services, size_t endpoint, size_t routes) {
  const bool rdma = services.host.railOf(endpoint).isRdma();
  return lanesSet(services, endpoint)
      .value_or(rdma ? kQueuePairsPerRoute : std::max<size_t>(1, kStreamsPerConnection / routes));
}

bool hasFixedRates(const Services& services, size_t endpoint) {
  return services.settings.weighting != Weighting::kMeasured || services.host.endpoints()[endpoint].weight;
}

}  // namespace

void wishForLanes(Services& services, Introduction& mine) {
  for (const bool rdma : {true, false}) {
    const size_t routes = std::min<size_t>(countUsable(mine, rdma), kMaxMainRoutes);
    uint32_t lanes = 0;
    for (size_t endpoint = 0; endpoint < mine.endpoints.size(); ++endpoint) {
      if (!isUsable(mine.endpoints[endpoint], rdma)) continue;
      lanes += lanesWanted(services, endpoint, routes);
      mine.lanesWereSet |= lanesSet(services, endpoint).has_value();
    }
    mine.extraLanes = std::max(mine.extraLanes, std::clamp(lanes, 1U, kMaxLanes) - 1);
  }
}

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

Services::Ends RouteSearch::endsOf(Pair pair) const {
  return {pair.local, call_.mine.endpoints[pair.local], call_.theirs.endpoints[pair.remote], call_.theirs.host};
}

Way RouteSearch::wayOf(Pair pair) const {
  const EndpointInfo& remote = call_.theirs.endpoints[pair.remote];
  return {{call_.services.host.railOf(pair.local).device, call_.mine.endpoints[pair.local].subnet.address},
          {remote.subnet.address, remote.port}};
}

Pair RouteSearch::firstStreamsPair() const {
  const auto find = [](const Introduction& host, const Address& address) {
    const auto fit = [&](const EndpointInfo& one) {
      return std::tuple(one.link == Link::kIp, one.subnet.address == address, one.role == Role::kHome);
    };
    const auto best = std::max_element(host.endpoints.begin(), host.endpoints.end(),
                                       [&](const EndpointInfo& a, const EndpointInfo& b) { return fit(a) < fit(b); });
    return static_cast<uint32_t>(best - host.endpoints.begin());
  };
  return {find(call_.mine, call_.channel.socket().localAddress().address),
          find(call_.theirs, call_.first.way.peer.address)};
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
  Health& health = call_.services.routeTo(endsOf(trial.pair)).health;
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
  const std::string& peer = call_.theirs.host;
  const size_t mine = countUsable(call_.mine, rdma_);
  const size_t theirs = countUsable(call_.theirs, rdma_);
  if (!failures_.empty()) {
    log.warnOnce(
        text("some routes from {} to {} don't work, and others are used: {}", call_.mine.host, peer, failures_));
  } else if (mine != theirs) {
    log.warnOnce(text("{} has {} usable rails and {} has {}; using what they have in common", call_.mine.host, mine,
                      peer, theirs));
  }
  for (const Trial* trial : chosen_) {
    const int here = 128 << call_.mine.endpoints[trial->pair.local].mtu;
    const int there = 128 << call_.theirs.endpoints[trial->pair.remote].mtu;
    if (here == there) continue;
    return log.warnOnce(text("the MTU is {} on {} and {} on {}; using the smaller: set them alike for full speed", here,
                             call_.mine.host, there, peer));
  }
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
  std::vector<Pair> taken;
  for (const Trial* trial : chosen_) {
    const uint32_t lanes = trial->bundle ? trial->bundle->laneCount() : trial->sockets.size();
    link.routes.push_back(useOf(trial->pair, lanes, dutyOf(trial->pair, /*onStandby=*/false)));
    commit.routes.push_back({trial->pair, trial->tickets});
    taken.push_back(trial->pair);
  }
  if (pairing_.routes().empty()) return;
  const auto standBy = [&](Pair pair, Duty duty) {
    link.routes.emplace_back(useOf(pair, 0, duty)).onStandby = true;
    commit.routes.push_back({pair});
    standby_.push_back(pair);
    taken.push_back(pair);
  };
  if (!hasFixedRates(call_.services, taken.front().local)) {
    for (const Pair pair : pairing_.standby()) standBy(pair, dutyOf(pair, /*onStandby=*/true));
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

RouteUse RouteSearch::useOf(Pair pair, uint32_t lanes, Duty duty) const {
  Services& services = call_.services;
  RouteUse use = services.use(endsOf(pair), lanes);
  use.duty = duty;
  if (call_.mine.endpoints[pair.local].role != Role::kHome) use.handicap = kBorrowedHandicap;
  if (use.far) use.handicap = kFarHandicap;

  LaneSet::Rules& rules = use.laneRules;
  rules.spray = services.settings.spray && rdma_ && isHashed(pair.local);
  rules.repath = services.settings.repath && isHashed(pair.local);
  rules.wanted = rules.most =
      use.duty == Duty::kFarRelief ? 1 : lanesWanted(services, pair.local, chosen_.size() + pairing_.standby().size());
  if (isHashed(pair.local) && !lanesSet(services, pair.local))
    rules.most = std::max(rules.wanted, kLanesAroundCongestion);

  // Weights become rates on the scale of the first route, which tells the slicer what a slice is worth.
  const size_t first = chosen_.front()->pair.local;
  const double scale = services.host.railOf(first).nominalBytesPerSecond();
  if (const auto weight = services.host.endpoints()[pair.local].weight) {
    use.fixedRate = scale * *weight / *services.host.endpoints()[first].weight;
  } else if (services.settings.weighting == Weighting::kNominal) {
    use.fixedRate = services.host.railOf(pair.local).nominalBytesPerSecond();
  } else if (services.settings.weighting == Weighting::kEqual) {
    use.fixedRate = scale;
  }
  return use;
}

Duty RouteSearch::dutyOf(Pair pair, bool onStandby) const {
  const Services& services = call_.services;
  const Pair first = chosen_.front()->pair;
  const Role local = call_.mine.endpoints[pair.local].role;
  if (std::max(local, call_.theirs.endpoints[pair.remote].role) == Role::kStandby && pair != first)
    return Duty::kFarRelief;
  if (onStandby) return Duty::kRelief;
  if (pair == first || local == Role::kHome) return Duty::kHome;
  const bool muchFaster =
      services.host.railOf(pair.local).speedMbps >= kMuchFaster * services.host.railOf(first.local).speedMbps;
  const bool asked = services.settings.borrowing != Borrowing::kAuto || services.host.endpoints()[pair.local].named ||
                     hasFixedRates(services, pair.local);
  return rdma_ && !asked && !muchFaster ? Duty::kRelief : Duty::kAlways;
}

// The first stream's way is known to work. Another interface stands by in case that has died with the RDMA rail.
std::vector<Way> RouteSearch::addLastResort(Established<SendLanes>& link, Commit& commit) const {
  Services& services = call_.services;
  if (call_.mine.forbidsTcp || call_.theirs.forbidsTcp || !services.settings.failover) return {};
  const Pair first = firstStreamsPair();
  commit.lastResort = {first};
  std::vector<Way> ways{call_.first.way};
  Pairing others(call_.mine.endpoints, call_.theirs.endpoints, /*rdma=*/false, [](Pair /*pair*/) { return false; });
  for (const Pair pair : others.nextRound()) {
    if (ways.size() == kMaxLastResortRoutes || pair.local == first.local || pair.remote == first.remote) continue;
    commit.lastResort.push_back(pair);
    ways.push_back(wayOf(pair));
  }
  for (const Pair pair : commit.lastResort) {
    RouteUse& use = link.routes.emplace_back(services.use(endsOf(pair), 0));
    use.duty = Duty::kLastResort;
    use.onStandby = true;
    use.laneRules.wanted = use.laneRules.most = lanesWanted(services, pair.local, commit.lastResort.size());
  }
  return ways;
}

}  // namespace braid
