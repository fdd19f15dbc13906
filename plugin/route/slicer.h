// Which routes carry a message, and how much of it.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "common/limits.h"

namespace braid {

// Smaller slices are all overhead, and measure a route's latency instead of its rate.
inline constexpr uint32_t kMinSliceBytes = 4 << 10;
constexpr bool isMetered(uint32_t bytes) { return bytes >= kMinSliceBytes; }

// A route's terms for the next bytes.
struct Bid {
  double rate = 0;  // bytes per second; 0 keeps the route out
  double wait = 0;  // seconds until it can start
  bool full = false;
  bool wantsProbe = false;
};

struct SlicingRules {
  bool maySplit = true;
  double sliceCost = 0;  // seconds that another slice must save
};

struct Shares {
  uint32_t main = 0;  // the route that takes the end of the message; all other shares are multiples of 128 bytes
  std::array<uint32_t, kMaxRoutes> bytes{};
};

// Gives `bytes` to the route that would finish first, less what others can deliver by the same time. Returns false if
// that route is full, since waiting for it beats using a slower one.
bool share(uint32_t bytes, std::span<const Bid> bids, const SlicingRules& rules, Shares& shares);

}  // namespace braid
