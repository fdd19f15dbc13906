#include "net/cm/pairing.h"

#include <algorithm>
#include <tuple>

namespace braid {
namespace {

using Endpoints = std::span<const EndpointInfo>;

// An endpoint's place among those of its link layer.
size_t position(Endpoints all, size_t index) {
  return std::ranges::count(all.first(index), all[index].link, &EndpointInfo::link);
}

// A RoCE port that has never been up may not have its address yet.
bool areCompatible(const EndpointInfo& mine, const EndpointInfo& theirs) {
  const auto isProvisional = [](const EndpointInfo& one) { return one.neverUp && one.subnet.address.isLinkLocal(); };
  return mine.link == theirs.link && (mine.subnet.address.isV4() == theirs.subnet.address.isV4() ||
                                      (mine.isRdma() && (isProvisional(mine) || isProvisional(theirs))));
}

// The likeliest first. Among equals they start from the primary rail, so that a host's ranks have different spares.
std::vector<Pair> listCandidates(Endpoints local, Endpoints remote, bool rdma, const Pairing::Test& hasFailed) {
  const size_t primary = std::ranges::find_if(local,
                                              [&](const EndpointInfo& one) {
                                                return one.isRdma() == rdma && one.preference == Preference::kPrimary;
                                              }) -
                         local.begin();
  const auto doubtOf = [&](Pair pair) {
    const EndpointInfo& mine = local[pair.local];
    const EndpointInfo& theirs = remote[pair.remote];
    return std::tuple(hasFailed(pair), mine.neverUp || theirs.neverUp, mine.lesser || theirs.lesser,
                      !mine.subnet.contains(theirs.subnet.address),
                      std::max(mine.preference, theirs.preference) != Preference::kPrimary, mine.far || theirs.far,
                      mine.name != theirs.name, position(local, pair.local) != position(remote, pair.remote),
                      mine.preference, theirs.preference, (pair.local + local.size() - primary) % local.size(),
                      -mine.subnet.address.commonPrefix(theirs.subnet.address), pair);
  };
  std::vector<decltype(doubtOf({}))> ranked;
  for (uint32_t l = 0; l < local.size(); ++l) {
    for (uint32_t r = 0; r < remote.size(); ++r) {
      if (local[l].isRdma() == rdma && areCompatible(local[l], remote[r])) ranked.push_back(doubtOf({l, r}));
    }
  }
  std::ranges::sort(ranked);
  std::vector<Pair> candidates;
  candidates.reserve(ranked.size());
  for (const auto& entry : ranked) candidates.push_back(std::get<Pair>(entry));
  return candidates;
}

}  // namespace

Pairing Pairing::of(Endpoints local, Endpoints remote, bool rdma, const Test& isPossible, const Test& hasFailed) {
  std::vector<Pair> candidates = listCandidates(local, remote, rdma, hasFailed);
  std::vector<Pair> taken;
  const auto take = [&](std::vector<Pair>& into, const Test& fits) {
    std::erase_if(candidates, [&](Pair pair) {
      if (taken.size() == kMaxMainRoutes || !fits(pair)) return false;
      if (isPossible(pair)) into.push_back(taken.emplace_back(pair));
      return true;
    });
  };
  const auto mine = [&](Pair pair) { return local[pair.local].preference; };
  const auto theirs = [&](Pair pair) { return remote[pair.remote].preference; };
  const auto hasFreeLocal = [&](Pair pair) { return std::ranges::count(taken, pair.local, &Pair::local) == 0; };
  const auto disjointUpTo = [&](Preference worst) {
    return [&, worst](Pair pair) {
      return std::max(mine(pair), theirs(pair)) <= worst && hasFreeLocal(pair) &&
             std::ranges::count(taken, pair.remote, &Pair::remote) == 0;
    };
  };

  Pairing pairing;
  take(pairing.regular, disjointUpTo(Preference::kSecondary));
  take(pairing.regular, [&](Pair pair) {
    return mine(pair) == Preference::kPrimary && theirs(pair) <= Preference::kSecondary && hasFreeLocal(pair) &&
           local[pair.local].subnet.contains(remote[pair.remote].subnet.address);
  });
  take(pairing.regular, [&](Pair /*pair*/) { return taken.empty(); });
  std::ranges::stable_sort(pairing.regular, {}, mine);
  take(pairing.standby, disjointUpTo(Preference::kStandby));
  take(pairing.spare, disjointUpTo(Preference::kLast));
  take(pairing.crossing, [&](Pair pair) { return std::min(mine(pair), theirs(pair)) == Preference::kPrimary; });
  return pairing;
}

}  // namespace braid
