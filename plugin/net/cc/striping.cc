#include "net/cc/striping.h"

#include <algorithm>
#include <limits>

namespace braid {
namespace {

uint32_t alignDown(double bytes) { return static_cast<uint32_t>(bytes) / kSliceAlignment * kSliceAlignment; }

size_t firstToFinish(uint32_t bytes, std::span<const RouteForecast> routes) {
  size_t best = routes.size();
  double earliest = std::numeric_limits<double>::infinity();
  for (size_t route = 0; route < routes.size(); ++route) {
    if (routes[route].rate <= 0) continue;
    const double finish = routes[route].wait + bytes / routes[route].rate;
    if (finish < earliest) {
      earliest = finish;
      best = route;
    }
  }
  return best;
}

// When the routes of `group` finish, if they all finish together.
double jointFinish(uint32_t bytes, std::span<const RouteForecast> routes, uint32_t group) {
  double work = bytes;
  double rate = 0;
  for (size_t route = 0; route < routes.size(); ++route) {
    if ((group >> route & 1) == 0) continue;
    work += routes[route].wait * routes[route].rate;
    rate += routes[route].rate;
  }
  return work / rate;
}

// Starts with every route, and drops the least useful until all that are left are worth their slices.
void addHelpers(uint32_t bytes, std::span<const RouteForecast> routes, double sliceCost, Stripes& stripes) {
  const uint32_t alone = 1U << stripes.tail;
  uint32_t group = alone;
  for (size_t route = 0; route < routes.size(); ++route) {
    if (routes[route].rate > 0 && !routes[route].full) group |= 1U << route;
  }
  const double leastShare = std::max<double>(Params::kMinSliceBytes, sliceCost * routes[stripes.tail].rate);
  while (group != alone) {
    const double finish = jointFinish(bytes, routes, group);
    const auto shareOf = [&](size_t route) { return (finish - routes[route].wait) * routes[route].rate; };
    size_t weakest = routes.size();
    for (size_t route = 0; route < routes.size(); ++route) {
      if (((group & ~alone) >> route & 1) == 0) continue;
      const bool worthIt = shareOf(route) >= leastShare && routes[route].wait < Params::kClearlyShorter * finish &&
                           shareOf(stripes.tail) >= Params::kMinSliceBytes;
      if (!worthIt && (weakest == routes.size() || shareOf(route) < shareOf(weakest))) weakest = route;
    }
    if (weakest != routes.size()) {
      group &= ~(1U << weakest);
      continue;
    }
    for (size_t route = 0; route < routes.size(); ++route) {
      if (((group & ~alone) >> route & 1) == 0) continue;
      stripes.bytes[route] = alignDown(shareOf(route));
      stripes.bytes[stripes.tail] -= stripes.bytes[route];
    }
    return;
  }
}

// A probe is as large as the route could deliver in time, so those of an underrated route grow.
void addProbes(std::span<const RouteForecast> routes, Stripes& stripes) {
  const double finish = routes[stripes.tail].wait + stripes.bytes[stripes.tail] / routes[stripes.tail].rate;
  for (size_t route = 0; route < routes.size(); ++route) {
    const RouteForecast& forecast = routes[route];
    if (!forecast.wantsProbe || forecast.rate <= 0 || forecast.full || stripes.bytes[route] != 0) continue;
    if (stripes.bytes[stripes.tail] < 4 * Params::kMinSliceBytes) return;
    const double inTime = std::min<double>(forecast.rate * finish, stripes.bytes[stripes.tail] / 2.0);
    stripes.bytes[route] = std::max(Params::kMinSliceBytes, alignDown(inTime));
    stripes.bytes[stripes.tail] -= stripes.bytes[route];
  }
}

}  // namespace

bool stripe(uint32_t bytes, std::span<const RouteForecast> routes, const StripingRules& rules, Stripes& stripes) {
  const size_t tail = firstToFinish(bytes, routes);
  if (tail == routes.size() || routes[tail].full) return false;
  stripes = {.tail = static_cast<uint32_t>(tail)};
  stripes.bytes[tail] = bytes;
  if (rules.maySplit) {
    addHelpers(bytes, routes, rules.sliceCost, stripes);
    addProbes(routes, stripes);
  }
  return true;
}

}  // namespace braid
