#include "net/cm/route_plan.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace braid {
namespace {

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
    if (endpoint.isRdma() == rdma && !endpoint.neverUp) names.insert(endpoint.name);
  }
  return names;
}

// Gives, for example, "1024 (mlx5_0:1, mlx5_1:1) and 4096 (mlx5_2:1) on h1".
std::string groupPorts(const HostInfo& host, std::string (*traitOf)(const EndpointInfo&)) {
  std::map<std::string, std::set<std::string>> groups;
  for (const EndpointInfo& endpoint : host.endpoints) {
    if (endpoint.isRdma() && !endpoint.neverUp) groups[traitOf(endpoint)].insert(endpoint.name);
  }
  std::string list;
  for (const auto& group : groups)
    appendItem(list, text("{} ({})", group.first, fmt::join(group.second, ", ")), " and ");
  return text("{} on {}", list.empty() ? "none" : list, host.host);
}

class Planner {
 public:
  Planner(const Session& session, Pair first)
      : session_(session),
        host_(session.manager.host),
        log_(session.manager.log),
        mine_(session.mine),
        theirs_(session.theirs),
        first_(first) {}

  std::vector<PlannedRoute> plan() {
    if (const Pairing rdma = pair(/*rdma=*/true); mayUse(rdma)) {
      addMainRoutes(rdma);
      if (!mine_.forbidsTcp && !theirs_.forbidsTcp) addFallbacks();
      noteDifferences(rdma);
    } else {
      agreeOnTcp();
      const Pairing tcp = pairInterfaces();
      addMainRoutes(tcp);
      noteDifferences(tcp);
      noteUnusedInterfaces(tcp);
    }
    return std::move(routes_);
  }

 private:
  // Pairing.

  bool hasNeverWorked(Pair pair) const {
    const RouteHealth* const health = session_.knownHealth(pair);
    return health != nullptr && health->failedLately(session_.manager.loop.now()) && !health->isInOutage();
  }
  bool isNeverUp(Pair pair) const {
    return mine_.endpoints[pair.local].neverUp || theirs_.endpoints[pair.remote].neverUp;
  }

  Pairing pair(bool rdma) const {
    const auto isPossible = [&](Pair pair) {
      return rdma || pair == first_ || (theirs_.endpoints[pair.remote].port != 0 && !session_.whyNoPath(pair));
    };
    return Pairing::of(mine_.endpoints, theirs_.endpoints, rdma, isPossible,
                       [&](Pair pair) { return hasNeverWorked(pair); });
  }

  // A port that is down at one end may well come up. Where both ends' are, they most likely have no cable.
  bool mayUse(const Pairing& rdma) const {
    return !rdma.regular.empty() && (!railsOfKind(mine_, true).empty() || !railsOfKind(theirs_, true).empty());
  }

  // If all else fails, the way that the first stream took is that of NCCL's own transport.
  Pairing pairInterfaces() const {
    Pairing tcp = pair(/*rdma=*/false);
    size_t routes = 0;
    std::vector<Pair>* last = &tcp.regular;
    for (std::vector<Pair>* kind : {&tcp.regular, &tcp.standby, &tcp.spare, &tcp.crossing}) {
      if (std::ranges::count(*kind, first_) != 0) return tcp;
      routes += kind->size();
      if (!kind->empty()) last = kind;
    }
    if (routes == kMaxMainRoutes) last->pop_back();
    (tcp.regular.empty() ? tcp.regular : tcp.spare).push_back(first_);
    return tcp;
  }

  void agreeOnTcp() const {
    const bool here = !railsOfKind(mine_, true).empty();
    const bool there = !railsOfKind(theirs_, true).empty();
    std::string reason = text("{} has no RDMA: {}; `braid doctor` says more", mine_.host, host_.whyNoRdma());
    if (here)
      reason = there ? describeIncompatiblePorts() : theirs_.host + " has no RDMA; `braid doctor` there says why";
    if (mine_.forbidsTcp || theirs_.forbidsTcp) {
      throw Error(here && there ? Fault::kRemote : Fault::kUsage, "BRAID_TRANSPORT=verbs on {} forbids TCP, and {}",
                  (mine_.forbidsTcp ? mine_ : theirs_).host, reason);
    }
    if (!here && !there) return;
    log_.writeOnce(Severity::kAlert,
                   text("{} sends to {} over TCP, which is much slower, because {}", mine_.host, theirs_.host, reason));
  }

  // The terms.

  void addMainRoutes(const Pairing& pairing) {
    primary_ = pairing.regular.front();
    sharers_ = std::max<size_t>(1, std::ranges::count_if(pairing.regular, [&](Pair pair) {
                                  return !hasNeverWorked(pair) && !isNeverUp(pair);
                                }));
    for (const Pair pair : pairing.regular) add(pair, roleOf(pair));
    for (const Pair pair : pairing.standby)
      add(pair, hasFixedRate(primary_) ? RouteRole::kSpare : RouteRole::kFarRelief);
    for (const Pair pair : pairing.spare) add(pair, RouteRole::kSpare);
    // Where one host has a single rail, only a crossing route gets round the other's.
    const RouteRole role = routes_.size() == 1 ? RouteRole::kSpare : RouteRole::kCrossing;
    for (const Pair pair : pairing.crossing) add(pair, role);
  }

  // The first stream's path is known to work. Another interface stands by in case that has died with the RDMA rail.
  void addFallbacks() {
    std::vector<Pair> pairs{first_};
    for (const Pair other : pair(/*rdma=*/false).regular) {
      if (pairs.size() < kMaxFallbackRoutes && other.local != first_.local && other.remote != first_.remote)
        pairs.push_back(other);
    }
    sharers_ = pairs.size();
    for (const Pair pair : pairs) {
      RouteConfig& config = routes_.emplace_back(PlannedRoute{pair, session_.configOf(pair)}).config;
      config.role = RouteRole::kFallback;
      config.lanes.wanted = config.lanes.most = lanesWanted(pair.local);
    }
  }

  bool hasFixedRate(Pair pair) const {
    return host_.settings.weighting != Weighting::kMeasured || host_.endpoints()[pair.local].weight;
  }

  RouteRole roleOf(Pair pair) const {
    if (pair == primary_ || mine_.endpoints[pair.local].preference == Preference::kPrimary) return RouteRole::kPrimary;
    // A rail that is nominally much faster than the primary one is worth using even while that is at its best.
    const bool muchFaster =
        host_.railOf(primary_.local).speedMbps <= Params::kSlowShare * host_.railOf(pair.local).speedMbps;
    const bool asked =
        host_.settings.borrowing != Borrowing::kAuto || host_.endpoints()[pair.local].named || hasFixedRate(pair);
    return session_.isRdma(pair) && !asked && !muchFaster ? RouteRole::kRelief : RouteRole::kSecondary;
  }

  // The lanes that the user has set for an endpoint's routes.
  std::optional<uint32_t> lanesSet(size_t endpoint) const {
    if (const auto lanes = host_.endpoints()[endpoint].lanes) return lanes;
    if (host_.settings.lanes) return host_.settings.lanes;
    const int asked = host_.nccl.queuePairs;
    if (asked == 0 || !host_.railOf(endpoint).isRdma()) return std::nullopt;
    if (asked > static_cast<int>(kMaxLanesPerRoute))
      log_.warnOnce(text("NCCL_IB_QPS_PER_CONNECTION={} is cut to {}", asked, kMaxLanesPerRoute));
    return std::min<uint32_t>(asked, kMaxLanesPerRoute);
  }

  uint32_t lanesWanted(size_t endpoint) const {
    return lanesSet(endpoint).value_or(host_.railOf(endpoint).isRdma()
                                           ? Params::kQueuePairsPerRoute
                                           : std::max<size_t>(1, Params::kBusyLanes / sharers_));
  }

  RouteConfig& add(Pair pair, RouteRole role) {
    const Settings& settings = host_.settings;
    RouteConfig& config = routes_.emplace_back(PlannedRoute{pair, session_.configOf(pair)}).config;
    config.role = role;
    config.onStandby = role > RouteRole::kSecondary;
    config.keepWarm = session_.isRdma(pair);  // opening a queue pair takes a TCP stream
    if (mine_.endpoints[pair.local].preference != Preference::kPrimary) config.cost = Params::kSecondaryCost;
    if (config.far) config.cost = Params::kFarCost;

    const bool hashed = isHashed(host_, pair.local);
    const uint32_t wanted = role == RouteRole::kFarRelief ? 1 : lanesWanted(pair.local);
    const bool wereSet = lanesSet(pair.local).has_value();
    config.lanes = {.wanted = wanted,
                    .most = hashed && !wereSet ? std::max(wanted, Params::kBusyLanes) : wanted,
                    .spray = settings.spray && session_.isRdma(pair) && hashed,
                    .repath = settings.repath && hashed,
                    .wereSet = wereSet};

    // Weights become rates on the scale of the first route, which tells the striping what a slice is worth.
    const double scale = host_.railOf(primary_.local).nominalBytesPerSecond();
    if (const auto weight = host_.endpoints()[pair.local].weight) {
      config.fixedRate = scale * *weight / *host_.endpoints()[primary_.local].weight;
    } else if (settings.weighting == Weighting::kNominal) {
      config.fixedRate = host_.railOf(pair.local).nominalBytesPerSecond();
    } else if (settings.weighting == Weighting::kEqual) {
      config.fixedRate = scale;
    }
    return config;
  }

  // Telling the user. The words depend on the hosts alone, so that all of their connections share one line.

  void noteDifferences(const Pairing& pairing) const {
    const bool rdma = session_.isRdma(primary_);
    const auto here = railsOfKind(mine_, rdma);
    const auto there = railsOfKind(theirs_, rdma);
    if (here.size() != there.size()) {
      // Interfaces that nobody has chosen, such as container bridges, differ as a rule.
      log_.writeOnce(
          rdma || !host_.nccl.socketInterfaces.empty() ? Severity::kWarning : Severity::kInfo,
          text(
              "{} has {} usable rails ({}) and {} has {} ({}); using what they have in common: look for a port that is "
              "down, or for a different {}",
              mine_.host, here.size(), fmt::join(here, ", "), theirs_.host, there.size(), fmt::join(there, ", "),
              rdma ? "NCCL_IB_HCA" : "NCCL_SOCKET_IFNAME"));
    }
    const auto differsInMtu = [&](Pair pair) {
      return !isNeverUp(pair) && mine_.endpoints[pair.local].mtu != theirs_.endpoints[pair.remote].mtu;
    };
    if (std::ranges::none_of(pairing.regular, differsInMtu)) return;
    const auto mtuOf = [](const EndpointInfo& endpoint) { return std::to_string(128 << endpoint.mtu); };
    log_.warnOnce(text("the MTU is {}, but {}; each route uses the smaller of its two: set them alike for full speed",
                       groupPorts(mine_, mtuOf), groupPorts(theirs_, mtuOf)));
  }

  void noteUnusedInterfaces(const Pairing& tcp) const {
    for (uint32_t local = 0; local < mine_.endpoints.size(); ++local) {
      const EndpointInfo& endpoint = mine_.endpoints[local];
      if (endpoint.isRdma() || endpoint.preference > Preference::kSecondary ||
          std::ranges::count(tcp.regular, local, &Pair::local) != 0) {
        continue;
      }
      const auto neighbour = std::ranges::find_if(theirs_.endpoints, [&](const EndpointInfo& other) {
        return !other.isRdma() && endpoint.subnet.contains(other.subnet.address);
      });
      const Pair pair{local, neighbour != theirs_.endpoints.end()
                                 ? static_cast<uint32_t>(neighbour - theirs_.endpoints.begin())
                                 : first_.remote};
      const auto why = session_.whyNoPath(pair);
      const bool losesRail = why && host_.endpoints()[local].sharing == Sharing::kMixed &&
                             !host_.isOwn(theirs_.endpoints[pair.remote].subnet.address);
      log_.writeOnce(losesRail ? Severity::kWarning : Severity::kInfo,
                     text("{} is left out for some peers: {}", endpoint.label(),
                          why.value_or("they have no further interface for it")));
    }
  }

  std::string describeIncompatiblePorts() const {
    const auto linkOf = [](const EndpointInfo& endpoint) -> std::string {
      if (endpoint.link == Link::kInfiniBand) return "InfiniBand";
      return endpoint.subnet.address.isV4() ? "RoCE with IPv4" : "RoCE with IPv6";
    };
    return text(
        "their RDMA ports have no link layer and address family in common: {}, but {}; check NCCL_IB_HCA and "
        "NCCL_IB_ADDR_FAMILY",
        groupPorts(mine_, linkOf), groupPorts(theirs_, linkOf));
  }

  const Session& session_;
  const Host& host_;
  Log& log_;
  const HostInfo& mine_;
  const HostInfo& theirs_;
  const Pair first_;
  Pair primary_;
  size_t sharers_ = 1;  // the routes among which a connection's streams are divided
  std::vector<PlannedRoute> routes_;
};

}  // namespace

std::vector<PlannedRoute> planRoutes(const Session& session, Pair first) { return Planner(session, first).plan(); }

}  // namespace braid
