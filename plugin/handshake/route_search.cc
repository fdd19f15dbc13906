#include "handshake/route_search.h"

namespace braid {
namespace {

size_t countUsable(const Introduction& host, bool rdma) {
  return std::count_if(host.endpoints.begin(), host.endpoints.end(), [&](const EndpointInfo& endpoint) {
    return (endpoint.link != Link::kIp) == rdma && endpoint.role != Role::kLastResort;
  });
}

}  // namespace

RouteSearch::RouteSearch(Call& call, bool rdma)
    : call_(call), rdma_(rdma), pairing_(call.mine.endpoints, call.theirs.endpoints, rdma, [this](Pair pair) {
        return call_.services.loop.now() < routeOf(pair).shunnedUntil;
      }) {}

Route& RouteSearch::routeOf(Pair pair) const {
  return call_.services.routeTo(pair.local, call_.theirs.endpoints[pair.remote].subnet.address);
}

Task<bool> RouteSearch::run() {
  const Services& services = call_.services;
  size_t expected = 0;
  for (auto round = pairing_.nextRound(); !round.empty(); round = pairing_.nextRound()) {
    expected = std::max(expected, round.size());
    std::vector<Trial*> trials;
    for (const Pair pair : round) {
      Trial& trial = trials_.emplace_back();
      trial.pair = pair;
      trial.lanes = services.host.endpoints()[pair.local].lanes.value_or(
          services.settings.lanes.value_or(defaultLanes(expected)));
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
    routeOf(trial.pair).shunnedUntil = call_.services.loop.now() + std::chrono::minutes(10);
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

std::vector<RouteUse> RouteSearch::routeUses() const {
  Services& services = call_.services;
  std::vector<RouteUse> uses;
  for (const Trial* trial : chosen_) {
    const Pair pair = trial->pair;
    const EndpointInfo& local = call_.mine.endpoints[pair.local];
    RouteUse& use = uses.emplace_back(services.use(pair.local, call_.theirs.endpoints[pair.remote].subnet.address));
    use.lanes = trial->bundle ? trial->bundle->laneCount() : trial->sockets.size();
    if (local.role != Role::kHome) use.handicap = kBorrowedHandicap;
    if (local.far || call_.theirs.endpoints[pair.remote].far) use.handicap = kFarHandicap;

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
  }
  return uses;
}

}  // namespace braid
