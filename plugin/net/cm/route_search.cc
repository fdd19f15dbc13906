#include "net/cm/route_search.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace braid {
namespace {

// Whether a connection of this kind would use the endpoint from its start.
bool isUsable(const EndpointInfo& endpoint, bool rdma) {
  return endpoint.isRdma() == rdma && endpoint.preference <= Preference::kSecondary;
}

// The lanes that the user has set for an endpoint's routes.
std::optional<uint32_t> lanesSet(const Session& session, size_t endpoint) {
  const Host& host = session.manager.host;
  if (const auto lanes = host.endpoints()[endpoint].lanes) return lanes;
  if (host.settings.lanes) return host.settings.lanes;
  const int asked = host.nccl.queuePairs;
  if (asked == 0 || !host.railOf(endpoint).isRdma()) return std::nullopt;
  if (asked > static_cast<int>(kMaxLanesPerRoute))
    session.manager.log.warnOnce(text("NCCL_IB_QPS_PER_CONNECTION={} is cut to {}", asked, kMaxLanesPerRoute));
  return std::min<uint32_t>(asked, kMaxLanesPerRoute);
}

uint32_t lanesWanted(const Session& session, size_t endpoint, size_t routes) {
  const bool rdma = session.mine.endpoints[endpoint].isRdma();
  return lanesSet(session, endpoint)
      .value_or(rdma ? Params::kQueuePairsPerRoute : std::max<size_t>(1, Params::kBusyLanes / routes));
}

// Whether the fabric may hash lanes onto different paths. InfiniBand routes by address, and RoCE v1 has no ports to
// hash.
bool isHashed(const Host& host, size_t endpoint) {
  if (host.railOf(endpoint).link != Link::kRoce) return !host.railOf(endpoint).isRdma();
  return std::ranges::any_of(host.portOf(endpoint).gids, [&](const Gid& gid) {
    return gid.index == host.endpoints()[endpoint].gidIndex && gid.roceVersion != 1;
  });
}

// Far rails count too: where each GPU has one near NIC, a connection has one route however many ports are dead.
std::set<std::string> railsOfKind(const HostInfo& host, bool rdma) {
  std::set<std::string> names;
  for (const EndpointInfo& endpoint : host.endpoints) {
    if (endpoint.isRdma() == rdma) names.insert(endpoint.name);
  }
  return names;
}

// Gives, for example, "1024 (mlx5_0:1, mlx5_1:1) and 4096 (mlx5_2:1) on h1".
std::string groupPorts(const HostInfo& host, std::string (*traitOf)(const EndpointInfo&)) {
  std::map<std::string, std::set<std::string>> groups;
  for (const EndpointInfo& endpoint : host.endpoints) {
    if (endpoint.isRdma()) groups[traitOf(endpoint)].insert(endpoint.name);
  }
  std::string list;
  for (const auto& group : groups)
    appendItem(list, text("{} ({})", group.first, fmt::join(group.second, ", ")), " and ");
  return text("{} on {}", list, host.host);
}

}  // namespace

void RouteSearch::askForLanes(Session& session) {
  HostInfo& mine = session.mine;
  for (const bool rdma : {true, false}) {
    const size_t routes = std::ranges::count_if(mine.endpoints, [&](const auto& one) { return isUsable(one, rdma); });
    uint32_t lanes = 0;
    for (size_t endpoint = 0; endpoint < mine.endpoints.size(); ++endpoint) {
      if (!isUsable(mine.endpoints[endpoint], rdma)) continue;
      lanes += lanesWanted(session, endpoint, routes);
      mine.lanesWereSet |= lanesSet(session, endpoint).has_value();
    }
    mine.extraLanes = std::max(mine.extraLanes, std::clamp(lanes, 1U, kMaxLanes) - 1);
  }
}

// The search.

RouteSearch::RouteSearch(Session& session, bool rdma)
    : session_(session),
      host_(session.manager.host),
      mine_(session.mine),
      theirs_(session.theirs),
      rdma_(rdma),
      mostLanes_(1 + session.reserveLanes(rdma, std::min(mine_.extraLanes, theirs_.extraLanes), mine_.lanesWereSet)),
      pairing_(
          mine_.endpoints, theirs_.endpoints, rdma,
          [this](Pair pair) {
            const RouteHealth* health = knownHealth(pair);
            return health != nullptr && health->failedLately(session_.manager.loop.now()) && !isKnownDown(pair);
          },
          mostRoutes()) {}

// Where lanes are scarce, secondary routes stay on standby. Those that NCCL or the user chose do not.
size_t RouteSearch::mostRoutes() const {
  if (!host_.settings.routes.empty() || host_.settings.weighting != Weighting::kMeasured) return kMaxMainRoutes;
  const size_t primary = std::ranges::count_if(mine_.endpoints, [&](const EndpointInfo& endpoint) {
    return endpoint.isRdma() == rdma_ && endpoint.preference == Preference::kPrimary;
  });
  return std::min<size_t>(std::max<size_t>(primary, mostLanes_), kMaxMainRoutes);
}

const RouteHealth* RouteSearch::knownHealth(Pair pair) const {
  const SharedRoute* route = session_.manager.rails.find(pair.local, theirs_.endpoints[pair.remote].subnet.address);
  return route != nullptr ? &route->health : nullptr;
}

// NCCL also connects in mid-job, and so in mid-outage.
bool RouteSearch::isKnownDown(Pair pair) const {
  const RouteHealth* health = knownHealth(pair);
  return host_.settings.failover && ((health != nullptr && health->isInOutage()) || mine_.endpoints[pair.local].down ||
                                     theirs_.endpoints[pair.remote].down);
}

StreamPath RouteSearch::pathOf(Pair pair) const {
  const EndpointInfo& remote = theirs_.endpoints[pair.remote];
  return {{host_.railOf(pair.local).device, mine_.endpoints[pair.local].subnet.address},
          {remote.subnet.address, remote.port}};
}

LaneAttempt& RouteSearch::addAttempt(Pair pair, size_t routes) {
  // Further streams cost a handshake each, and only a busy connection gains by them. It asks for them then.
  const uint32_t wanted = rdma_ || lanesSet(session_, pair.local) ? lanesWanted(session_, pair.local, routes) : 1;
  const bool scarce = mostLanes_ <= mine_.extraLanes;
  const uint32_t count = scarce ? std::clamp<uint32_t>(mostLanes_ / routes, 1, wanted) : wanted;
  return attempts_.emplace_back(LaneAttempt{.pair = pair, .count = count, .path = pathOf(pair)});
}

// A pair that is known to be down is not tried. The connection starts without it, and opens it when it is back.
std::optional<std::vector<LaneAttempt*>> RouteSearch::nextRound() {
  const std::vector<Pair> pairs = pairing_.nextRound();
  if (pairs.empty()) return std::nullopt;
  widestRound_ = std::max(widestRound_, pairs.size());
  std::vector<LaneAttempt*> round;
  for (const Pair pair : pairs) {
    LaneAttempt& attempt = addAttempt(pair, widestRound_);
    isKnownDown(pair) ? pairing_.prove(pair) : round.push_back(&attempt);
  }
  return round;
}

void RouteSearch::record(const LaneAttempt& attempt) {
  RouteHealth& health = session_.sharedRoute(attempt.pair).health;
  const Time now = session_.manager.loop.now();
  if (!attempt.failure) {
    hasOpenRoute_ = true;
    health.onProven(now);
    return pairing_.prove(attempt.pair);
  }
  appendItem(failures_,
             text("{} to {}: {}", mine_.endpoints[attempt.pair.local].label(),
                  theirs_.endpoints[attempt.pair.remote].label(), attempt.failure->what()),
             "; ");
  if (attempt.failure->fault() == Fault::kRemote) return health.onFailure(attempt.failure->what(), now);
  shortage_ = attempt.failure;
}

bool RouteSearch::finish() {
  for (const Pair pair : pairing_.routes()) {
    chosen_.push_back(
        &*std::ranges::find_if(attempts_, [&](const LaneAttempt& one) { return one.pair == pair && !one.failure; }));
  }
  hasOpenRoute_ = std::ranges::any_of(chosen_, [](const LaneAttempt* one) { return !one->lanes.empty(); });
  if (chosen_.empty() && shortage_) throw Error(*shortage_);
  if (!chosen_.empty()) warnOfDifferences();
  return !chosen_.empty();
}

LaneAttempt& RouteSearch::addRoute(Pair pair, const StreamPath& path) {
  LaneAttempt& attempt = addAttempt(pair, 1);
  attempt.path = path;
  const auto same = std::ranges::find(chosen_, pair, &LaneAttempt::pair);
  return *((same != chosen_.end() ? *same : chosen_.emplace_back()) = &attempt);
}

// The terms.

bool RouteSearch::hasFixedRate(Pair pair) const {
  return host_.settings.weighting != Weighting::kMeasured || host_.endpoints()[pair.local].weight;
}

RouteRole RouteSearch::roleOf(Pair pair, bool onStandby) const {
  const Pair first = chosen_.front()->pair;
  const Preference local = mine_.endpoints[pair.local].preference;
  if (std::max(local, theirs_.endpoints[pair.remote].preference) == Preference::kStandby && pair != first)
    return RouteRole::kFarRelief;
  if (onStandby) return RouteRole::kRelief;
  if (pair == first || local == Preference::kPrimary) return RouteRole::kPrimary;
  // A rail that is nominally much faster than the primary one is worth using even while that is at its best.
  const bool muchFaster =
      host_.railOf(first.local).speedMbps <= Params::kSlowShare * host_.railOf(pair.local).speedMbps;
  const bool asked =
      host_.settings.borrowing != Borrowing::kAuto || host_.endpoints()[pair.local].named || hasFixedRate(pair);
  return rdma_ && !asked && !muchFaster ? RouteRole::kRelief : RouteRole::kSecondary;
}

// So many `routes` share the connection's lanes.
RouteConfig RouteSearch::configOf(Pair pair, RouteRole role, size_t routes) const {
  const Settings& settings = host_.settings;
  RouteConfig config = session_.configOf(pair);
  config.role = role;
  config.keepWarm = rdma_;  // opening a queue pair takes a TCP stream
  if (mine_.endpoints[pair.local].preference != Preference::kPrimary) config.cost = Params::kSecondaryCost;
  if (config.far) config.cost = Params::kFarCost;

  const bool hashed = isHashed(host_, pair.local);
  const uint32_t wanted = role == RouteRole::kFarRelief ? 1 : lanesWanted(session_, pair.local, routes);
  const bool wereSet = lanesSet(session_, pair.local).has_value();
  config.lanes = {.wanted = wanted,
                  .most = hashed && !wereSet ? std::max(wanted, Params::kBusyLanes) : wanted,
                  .spray = settings.spray && rdma_ && hashed,
                  .repath = settings.repath && hashed,
                  .wereSet = wereSet};

  // Weights become rates on the scale of the first route, which tells the striping what a slice is worth.
  const size_t first = chosen_.front()->pair.local;
  const double scale = host_.railOf(first).nominalBytesPerSecond();
  if (const auto weight = host_.endpoints()[pair.local].weight) {
    config.fixedRate = scale * *weight / *host_.endpoints()[first].weight;
  } else if (settings.weighting == Weighting::kNominal) {
    config.fixedRate = host_.railOf(pair.local).nominalBytesPerSecond();
  } else if (settings.weighting == Weighting::kEqual) {
    config.fixedRate = scale;
  }
  return config;
}

std::vector<RouteSearch::Found> RouteSearch::takeRoutes() {
  const std::vector<Pair> standby = pairing_.standby();
  std::vector<Found> routes;
  std::vector<Pair> taken;
  const auto add = [&](Pair pair, RouteRole role, LaneAttempt* attempt) {
    if (std::ranges::count(taken, pair) != 0) return;
    taken.push_back(pair);
    Found& found =
        routes.emplace_back(Found{pair, configOf(pair, role, chosen_.size() + standby.size()), pathOf(pair)});
    if (attempt != nullptr) std::tie(found.path, found.lanes) = std::pair(attempt->path, std::move(attempt->lanes));
    found.config.startsOpen = !found.lanes.empty();
    found.config.onStandby = attempt == nullptr;
  };
  for (LaneAttempt* attempt : chosen_) add(attempt->pair, roleOf(attempt->pair, /*onStandby=*/false), attempt);
  if (pairing_.routes().empty()) return routes;
  if (!hasFixedRate(taken.front())) {
    for (const Pair pair : standby) add(pair, roleOf(pair, /*onStandby=*/true), nullptr);
  }
  if (!host_.settings.failover) return routes;
  for (const Pair pair : pairing_.spares(taken)) add(pair, RouteRole::kSpare, nullptr);
  return routes;
}

// The first stream's path is known to work. Another interface stands by in case that has died with the RDMA rail.
void RouteSearch::addFallbacks(std::vector<Found>& routes, Pair first, const StreamPath& firstPath) const {
  if (mine_.forbidsTcp || theirs_.forbidsTcp || !host_.settings.failover) return;
  std::vector<Pair> pairs{first};
  Pairing others(mine_.endpoints, theirs_.endpoints, /*rdma=*/false, [](Pair /*pair*/) { return false; });
  for (const Pair pair : others.nextRound()) {
    if (pairs.size() < kMaxFallbackRoutes && pair.local != first.local && pair.remote != first.remote)
      pairs.push_back(pair);
  }
  for (const Pair pair : pairs) {
    RouteConfig config = session_.configOf(pair);
    config.role = RouteRole::kFallback;
    config.startsOpen = false;
    config.onStandby = true;
    config.lanes.wanted = config.lanes.most = lanesWanted(session_, pair.local, pairs.size());
    routes.push_back({pair, config, pair == first ? firstPath : pathOf(pair)});
  }
}

// Telling the user how the hosts differ. The words depend on the hosts alone, so that all of their connections share
// one warning.

void RouteSearch::warnOfDifferences() const {
  Log& log = session_.manager.log;
  const auto here = railsOfKind(mine_, rdma_);
  const auto there = railsOfKind(theirs_, rdma_);
  if (!failures_.empty()) {
    log.warnOnce(
        text("some routes from {} to {} don't work, and others are used: {}", mine_.host, theirs_.host, failures_));
  } else if (here.size() != there.size()) {
    log.warnOnce(
        text("{} has {} usable rails ({}) and {} has {} ({}); using what they have in common: look for a port that is "
             "down, or for a different {}",
             mine_.host, here.size(), fmt::join(here, ", "), theirs_.host, there.size(), fmt::join(there, ", "),
             rdma_ ? "NCCL_IB_HCA" : "NCCL_SOCKET_IFNAME"));
  }
  const auto differsInMtu = [&](const LaneAttempt* attempt) {
    return mine_.endpoints[attempt->pair.local].mtu != theirs_.endpoints[attempt->pair.remote].mtu;
  };
  if (std::ranges::none_of(chosen_, differsInMtu)) return;
  const auto mtuOf = [](const EndpointInfo& endpoint) { return std::to_string(128 << endpoint.mtu); };
  log.warnOnce(text("the MTU is {}, but {}; each route uses the smaller of its two: set them alike for full speed",
                    groupPorts(mine_, mtuOf), groupPorts(theirs_, mtuOf)));
}

std::string RouteSearch::describeIncompatiblePorts() const {
  const auto linkOf = [](const EndpointInfo& endpoint) -> std::string {
    if (endpoint.link == Link::kInfiniBand) return "InfiniBand";
    return endpoint.subnet.address.isV4() ? "RoCE with IPv4" : "RoCE with IPv6";
  };
  return text(
      "their RDMA ports have no link layer and address family in common: {}, but {}; check NCCL_IB_HCA and "
      "NCCL_IB_ADDR_FAMILY",
      groupPorts(mine_, linkOf), groupPorts(theirs_, linkOf));
}

}  // namespace braid
