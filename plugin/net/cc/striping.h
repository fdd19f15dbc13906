// Which routes carry a message, and how much of it.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "common/limits.h"
#include "net/cc/params.h"

namespace braid {

constexpr bool isMeasured(uint32_t bytes) { return bytes >= Params::kMinSliceBytes; }

// What a route can be expected to do with the next bytes.
struct RouteForecast {
  double rate = 0;          // bytes per second; 0 keeps the route out
  double wait = 0;          // seconds until it can start, and for the way there and back
  bool full = false;        // it should get no more for now
  bool wantsProbe = false;  // it has been idle for so long that its rate is in doubt
};

struct StripingRules {
  bool maySplit = true;
  double sliceCost = 0;  // seconds that another slice must save
};

struct Stripes {
  uint32_t tail = 0;  // the route that takes the end of the message; all other stripes are multiples of 128 bytes
  std::array<uint32_t, kMaxRoutes> bytes{};
};

// Gives `bytes` to the route that would finish first, less what others can deliver by the same time. Returns false if
// that route is full, since waiting for it beats using a slower one.
bool stripe(uint32_t bytes, std::span<const RouteForecast> routes, const StripingRules& rules, Stripes& stripes);

}  // namespace braid
