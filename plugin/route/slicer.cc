#include "route/slicer.h"

#include <algorithm>
#include <limits>

namespace braid {
namespace {

// A route helps only if its queue is clearly shorter. Busy routes with level queues so take whole messages in turn.
constexpr double kClearlyShorter = 0.95;

uint32_t alignDown(double bytes) { return static_cast<uint32_t>(bytes) / kSliceAlignment * kSliceAlignment; }

size_t firstToFinish(uint32_t bytes, std::span<const Bid> bids) {
  size_t best = bids.size();
  double earliest = std::numeric_limits<double>::infinity();
  for (size_t route = 0; route < bids.size(); ++route) {
    if (bids[route].rate <= 0) continue;
    const double finish = bids[route].wait + bytes / bids[route].rate;
    if (finish < earliest) {
      earliest = finish;
      best = route;
    }
  }
  return best;
}

// When the routes of `team` finish, if they all finish together.
double jointFinish(uint32_t bytes, std::span<const Bid> bids, uint32_t team) {
  double work = bytes;
  double rate = 0;
  for (size_t route = 0; route < bids.size(); ++route) {
    if ((team >> route & 1) == 0) continue;
    work += bids[route].wait * bids[route].rate;
    rate += bids[route].rate;
  }
  return work / rate;
}

// Starts with every route, and drops the least useful until all that are left are worth their slices.
void addHelpers(uint32_t bytes, std::span<const Bid> bids, double sliceCost, Shares& shares) {
  const uint32_t alone = 1U << shares.main;
  uint32_t team = alone;
  for (size_t route = 0; route < bids.size(); ++route) {
    if (bids[route].rate > 0 && !bids[route].full) team |= 1U << route;
  }
  const double leastShare = std::max<double>(kMinSliceBytes, sliceCost * bids[shares.main].rate);
  while (team != alone) {
    const double finish = jointFinish(bytes, bids, team);
    const auto shareOf = [&](size_t route) { return (finish - bids[route].wait) * bids[route].rate; };
    size_t weakest = bids.size();
    for (size_t route = 0; route < bids.size(); ++route) {
      if (((team & ~alone) >> route & 1) == 0) continue;
      const bool worthIt = shareOf(route) >= leastShare && bids[route].wait < kClearlyShorter * finish &&
                           shareOf(shares.main) >= kMinSliceBytes;
      if (!worthIt && (weakest == bids.size() || shareOf(route) < shareOf(weakest))) weakest = route;
    }
    if (weakest != bids.size()) {
      team &= ~(1U << weakest);
      continue;
    }
    for (size_t route = 0; route < bids.size(); ++route) {
      if (((team & ~alone) >> route & 1) == 0) continue;
      shares.bytes[route] = alignDown(shareOf(route));
      shares.bytes[shares.main] -= shares.bytes[route];
    }
    return;
  }
}

// A probe is as large as the route could deliver in time, so those of an underrated route grow.
void addProbes(std::span<const Bid> bids, Shares& shares) {
  const double finish = bids[shares.main].wait + shares.bytes[shares.main] / bids[shares.main].rate;
  for (size_t route = 0; route < bids.size(); ++route) {
    const Bid& bid = bids[route];
    if (!bid.wantsProbe || bid.rate <= 0 || bid.full || shares.bytes[route] != 0) continue;
    if (shares.bytes[shares.main] < 4 * kMinSliceBytes) return;
    const double inTime = std::min<double>(bid.rate * finish, shares.bytes[shares.main] / 2.0);
    shares.bytes[route] = std::max(kMinSliceBytes, alignDown(inTime));
    shares.bytes[shares.main] -= shares.bytes[route];
  }
}

}  // namespace

bool share(uint32_t bytes, std::span<const Bid> bids, const SlicingRules& rules, Shares& shares) {
  const size_t main = firstToFinish(bytes, bids);
  if (main == bids.size() || bids[main].full) return false;
  shares = {.main = static_cast<uint32_t>(main)};
  shares.bytes[main] = bytes;
  if (rules.maySplit) {
    addHelpers(bytes, bids, rules.sliceCost, shares);
    addProbes(bids, shares);
  }
  return true;
}

}  // namespace braid
