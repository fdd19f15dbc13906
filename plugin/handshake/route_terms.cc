#include "handshake/route_terms.h"

#include "handshake/lane_counts.h"

namespace braid {
namespace {

// On a route whose lanes differ in speed.
constexpr uint32_t kLanesAroundCongestion = 4;

// A rail that is nominally this much faster than the home rail is worth borrowing even while that is at its best.
constexpr double kMuchFaster = 2;

}  // namespace

bool RouteTerms::hasFixedRate(Pair pair) const {
  return call_.services.settings.weighting != Weighting::kMeasured || endpointOf(pair).weight;
}

Duty RouteTerms::dutyOf(Pair pair, bool onStandby) const {
  const Role local = call_.mine.endpoints[pair.local].role;
  if (std::max(local, call_.theirs.endpoints[pair.remote].role) == Role::kStandby && pair != first_)
    return Duty::kFarRelief;
  if (onStandby) return Duty::kRelief;
  if (pair == first_ || local == Role::kHome) return Duty::kHome;
  const bool muchFaster = railOf(pair).speedMbps >= kMuchFaster * railOf(first_).speedMbps;
  const bool asked =
      call_.services.settings.borrowing != Borrowing::kAuto || endpointOf(pair).named || hasFixedRate(pair);
  return railOf(pair).isRdma() && !asked && !muchFaster ? Duty::kRelief : Duty::kAlways;
}

RouteUse RouteTerms::useOf(Pair pair, uint32_t lanes, Duty duty, bool hashed) const {
  Services& services = call_.services;
  RouteUse use = services.use(call_.endsOf(pair), lanes);
  use.duty = duty;
  if (call_.mine.endpoints[pair.local].role != Role::kHome) use.handicap = kBorrowedHandicap;
  if (use.far) use.handicap = kFarHandicap;

  LaneSet::Rules& rules = use.laneRules;
  rules.spray = services.settings.spray && railOf(pair).isRdma() && hashed;
  rules.repath = services.settings.repath && hashed;
  rules.wanted = rules.most = duty == Duty::kFarRelief ? 1 : lanesWanted(services, pair.local, routes_);
  if (hashed && !lanesSet(services, pair.local)) rules.most = std::max(rules.wanted, kLanesAroundCongestion);

  // Weights become rates on the scale of the first route, which tells the slicer what a slice is worth.
  const double scale = railOf(first_).nominalBytesPerSecond();
  if (const auto weight = endpointOf(pair).weight) {
    use.fixedRate = scale * *weight / *endpointOf(first_).weight;
  } else if (services.settings.weighting == Weighting::kNominal) {
    use.fixedRate = railOf(pair).nominalBytesPerSecond();
  } else if (services.settings.weighting == Weighting::kEqual) {
    use.fixedRate = scale;
  }
  return use;
}

// The first stream's way is known to work. Another interface stands by in case that has died with the RDMA rail.
std::vector<Way> addLastResort(const Call& call, Established<SendLanes>& link, Commit& commit) {
  Services& services = call.services;
  if (call.mine.forbidsTcp || call.theirs.forbidsTcp || !services.settings.failover) return {};
  const Pair first = call.firstStreamsPair();
  commit.lastResort = {first};
  std::vector<Way> ways{call.first.way};
  Pairing others(call.mine.endpoints, call.theirs.endpoints, /*rdma=*/false, [](Pair /*pair*/) { return false; });
  for (const Pair pair : others.nextRound()) {
    if (ways.size() == kMaxLastResortRoutes || pair.local == first.local || pair.remote == first.remote) continue;
    commit.lastResort.push_back(pair);
    ways.push_back(call.wayOf(pair));
  }
  for (const Pair pair : commit.lastResort) {
    RouteUse& use = link.routes.emplace_back(services.use(call.endsOf(pair), 0));
    use.duty = Duty::kLastResort;
    use.onStandby = true;
    use.laneRules.wanted = use.laneRules.most = lanesWanted(services, pair.local, commit.lastResort.size());
  }
  return ways;
}

}  // namespace braid
