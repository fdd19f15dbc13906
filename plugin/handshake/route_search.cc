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
    const size_t routes = std::min<size_t>(countUsable(mine, rdma), kMaxRoutes);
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
          [this](Pair pair) { return call_.services.loop.now() < routeOf(pair).shunnedUntil; }, mostRoutes()) {}

// Where lanes are scarce, borrowed routes stay on standby. Those that NCCL or the user chose do not.
size_t RouteSearch::mostRoutes() const {
  const Settings& settings = call_.services.settings;
  if (!settings.routes.empty() || settings.weighting != Weighting::kMeasured) return kMaxRoutes;
  const auto& mine = call_.mine.endpoints;
  const size_t home = std::count_if(mine.begin(), mine.end(), [&](const EndpointInfo& endpoint) {
    return isUsable(endpoint, rdma_) && endpoint.role == Role::kHome;
  });
  return std::min<size_t>(std::max<size_t>(home, mostLanes_), kMaxRoutes);
}

Route& RouteSearch::routeOf(Pair pair) const {
  return call_.services.routeTo(pair.local, call_.theirs.endpoints[pair.remote].subnet.address);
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
      trials.push_back(&trial);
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
  if (!trial.failure) {
    routeOf(trial.pair).shunnedUntil = {};
    return pairing_.prove(trial.pair);
  }
  appendItem(failures_,
             text("{} to {}: {}", call_.mine.endpoints[trial.pair.local].label(),
                  call_.theirs.endpoints[trial.pair.remote].label(), trial.failure->what()),
             "; ");
  if (trial.failure->fault() == Fault::kRemote) {
    routeOf(trial.pair).shun(call_.services.loop.now());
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
  const Duration timeout = call_.services.probeTimeout();
  const bool firstRound = failures_.empty() && !anySuccess_;
  patience_ = call_.services.loop.now() + (firstRound ? timeout : timeout / 5);
}

void RouteSearch::noteSuccess() {
  anySuccess_ = true;
  patience_ = std::min(patience_, call_.services.loop.now() + call_.services.probeTimeout() / 5);
}

std::vector<RouteUse> RouteSearch::settle() {
  reserved_.reset();
  const Pair first = chosen_.front()->pair;
  if (!pairing_.routes().empty() && !hasFixedRates(call_.services, first.local)) standby_ = pairing_.standby();
  std::vector<RouteUse> uses;
  for (const Trial* trial : chosen_)
    uses.push_back(useOf(trial->pair, trial->bundle ? trial->bundle->laneCount() : trial->sockets.size()));
  for (const Pair pair : standby_) uses.push_back(useOf(pair, 0));
  return uses;
}

RouteUse RouteSearch::useOf(Pair pair, uint32_t lanes) const {
  Services& services = call_.services;
  const EndpointInfo& local = call_.mine.endpoints[pair.local];
  const EndpointInfo& remote = call_.theirs.endpoints[pair.remote];
  RouteUse use = services.use(pair.local, remote.subnet.address);
  use.lanes = lanes;
  use.duty = dutyOf(pair, lanes);
  if (local.role != Role::kHome) use.handicap = kBorrowedHandicap;
  if (local.far || remote.far) use.handicap = kFarHandicap;

  LaneSet::Rules& rules = use.laneRules;
  rules.spray = services.settings.spray && rdma_ && isHashed(pair.local);
  rules.repath = services.settings.repath && isHashed(pair.local);
  rules.wanted = rules.most =
      use.duty == Duty::kFarRelief ? 1 : lanesWanted(services, pair.local, chosen_.size() + standby_.size());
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

Duty RouteSearch::dutyOf(Pair pair, uint32_t lanes) const {
  const Services& services = call_.services;
  const Pair first = chosen_.front()->pair;
  const Role local = call_.mine.endpoints[pair.local].role;
  if (std::max(local, call_.theirs.endpoints[pair.remote].role) == Role::kStandby && pair != first)
    return Duty::kFarRelief;
  if (lanes == 0) return Duty::kRelief;
  if (pair == first || local == Role::kHome) return Duty::kHome;
  const bool muchFaster =
      services.host.railOf(pair.local).speedMbps >= kMuchFaster * services.host.railOf(first.local).speedMbps;
  const bool asked = services.settings.borrowing != Borrowing::kAuto || services.host.endpoints()[pair.local].named ||
                     hasFixedRates(services, pair.local);
  return rdma_ && !asked && !muchFaster ? Duty::kRelief : Duty::kAlways;
}

}  // namespace braid
