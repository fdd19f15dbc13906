#include "net/cm/pairing.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace braid {
namespace {

// Each round with a dead pair in it costs a timeout.
constexpr int kMaxRounds = 10;
constexpr int kMaxRoundsWithRoute = 4;

// An endpoint's place among those of its link layer.
size_t position(std::span<const EndpointInfo> all, size_t index) {
  return std::count_if(all.begin(), all.begin() + static_cast<ptrdiff_t>(index),
                       [&](const EndpointInfo& other) { return other.link == all[index].link; });
}

}  // namespace

Pairing::Pairing(std::span<const EndpointInfo> local, std::span<const EndpointInfo> remote, bool rdma,
                 const Test& failedBefore, size_t mostRoutes)
    : local_(local), mostRoutes_(mostRoutes) {
  for (uint32_t l = 0; l < local.size(); ++l) {
    for (uint32_t r = 0; r < remote.size(); ++r) {
      const EndpointInfo& mine = local[l];
      const EndpointInfo& theirs = remote[r];
      if (mine.isRdma() != rdma || mine.link != theirs.link) continue;
      if (mine.subnet.address.isV4() != theirs.subnet.address.isV4()) continue;
      const bool failed = failedBefore({l, r});
      const Preference preference = failed ? Preference::kLast : std::max(mine.preference, theirs.preference);
      untried_.push_back({.pair = {l, r},
                          .lastChoice = preference >= Preference::kStandby,
                          .sameSubnet = mine.subnet.contains(theirs.subnet.address),
                          .mayStandBy = preference != Preference::kLast,
                          .mayBeSpare = !failed});
    }
  }
  const auto doubt = [&](const Candidate& candidate) {
    const EndpointInfo& mine = local[candidate.pair.local];
    const EndpointInfo& theirs = remote[candidate.pair.remote];
    return std::tuple(
        !candidate.sameSubnet, mine.preference != Preference::kPrimary || theirs.preference != Preference::kPrimary,
        mine.far || theirs.far, position(local, candidate.pair.local) != position(remote, candidate.pair.remote),
        mine.preference, theirs.preference, -mine.subnet.address.commonPrefix(theirs.subnet.address));
  };
  std::stable_sort(untried_.begin(), untried_.end(),
                   [&](const Candidate& a, const Candidate& b) { return doubt(a) < doubt(b); });
}

std::vector<Pair> Pairing::nextRound() {
  if (++rounds_ > (proven_.empty() ? kMaxRounds : kMaxRoundsWithRoute)) return {};
  if (onlyLastChoice_ && !proven_.empty()) return {};
  auto round = takeDisjoint(/*lastChoice=*/false, /*shareRemote=*/false);
  // Two fused ports may face a single one of twice their speed.
  if (round.empty() && !proven_.empty()) round = takeDisjoint(/*lastChoice=*/false, /*shareRemote=*/true);
  // A busy fabric can fail a whole round. Alone, the likeliest pair gets all the patience that NCCL would give it.
  if (rounds_ == 1 && round.size() > 1) secondChance_ = round.front();
  if (round.empty() && proven_.empty() && secondChance_) return {*std::exchange(secondChance_, std::nullopt)};
  if (round.empty() && proven_.empty()) {
    onlyLastChoice_ = true;
    round = takeDisjoint(/*lastChoice=*/true, /*shareRemote=*/false);
  }
  return round;
}

std::vector<Pair> Pairing::takeDisjoint(bool lastChoice, bool shareRemote) {
  std::vector<Pair> taken = proven_;
  std::erase_if(untried_, [&](const Candidate& candidate) {
    if (candidate.lastChoice != lastChoice || taken.size() == mostRoutes_) return false;
    if (shareRemote && !(candidate.sameSubnet && local_[candidate.pair.local].preference == Preference::kPrimary))
      return false;
    const bool clashes = std::any_of(taken.begin(), taken.end(), [&](Pair other) {
      return other.local == candidate.pair.local || (!shareRemote && other.remote == candidate.pair.remote);
    });
    if (!clashes) taken.push_back(candidate.pair);
    return !clashes;
  });
  return {taken.begin() + static_cast<ptrdiff_t>(proven_.size()), taken.end()};
}

std::vector<Pair> Pairing::routes() const {
  std::vector<Pair> found = proven_;
  std::stable_sort(found.begin(), found.end(),
                   [&](Pair a, Pair b) { return local_[a.local].preference < local_[b.local].preference; });
  if (onlyLastChoice_ && found.size() > 1) found.resize(1);
  return found;
}

std::vector<Pair> Pairing::standby() const { return extend(routes(), &Candidate::mayStandBy); }

std::vector<Pair> Pairing::spares(std::vector<Pair> taken) const {
  const bool alone = taken.size() == 1;
  std::vector<Pair> found = extend(std::move(taken), &Candidate::mayBeSpare);
  // Where one host has a single rail, a second route can still get round the other's.
  const auto other = std::find_if(untried_.begin(), untried_.end(), std::mem_fn(&Candidate::mayBeSpare));
  if (alone && found.empty() && other != untried_.end()) found.push_back(other->pair);
  return found;
}

std::vector<Pair> Pairing::extend(std::vector<Pair> taken, bool Candidate::*allowed) const {
  const auto before = static_cast<ptrdiff_t>(taken.size());
  for (const Candidate& candidate : untried_) {
    const auto clashes = [&](Pair other) {
      return other.local == candidate.pair.local || other.remote == candidate.pair.remote;
    };
    if (candidate.*allowed && taken.size() < kMaxMainRoutes && std::none_of(taken.begin(), taken.end(), clashes)) {
      taken.push_back(candidate.pair);
    }
  }
  return {taken.begin() + before, taken.end()};
}

}  // namespace braid
