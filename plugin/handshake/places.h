#pragma once

#include <array>
#include <mutex>
#include <span>

#include "net/established.h"
#include "route/lane_budget.h"

namespace braid {

// The places for lanes that one end of a connection has paid for out of the budget.
class Places {
 public:
  Places(LaneBudget& budget, std::span<const RouteUse> routes) : share_(budget) {
    for (size_t route = 0; route < routes.size(); ++route) paid_[route] = bit(routes[route].lanes) - 1;
    share_.resize(extras(), /*asked=*/true);
  }

  enum class Taken { kNothing, kNew, kAgain };

  // A `vital` place is taken even beyond the budget. A route's first lane is alone on it.
  Taken take(const Place& place, bool vital) {
    const std::lock_guard lock(mutex_);
    uint32_t& paid = paid_[place.route];
    const uint32_t before = paid;
    paid = (place.lane == 0 ? 0 : paid) | bit(place.lane);
    const bool fits = share_.resize(extras()) == extras();
    if (has(before, place.lane)) return Taken::kAgain;
    if (fits || vital) return Taken::kNew;
    paid = before;
    share_.resize(extras());
    return Taken::kNothing;
  }

  // For a new place whose lane could not be had.
  void giveBack(const Place& place) {
    const std::lock_guard lock(mutex_);
    paid_[place.route] &= ~bit(place.lane);
    share_.resize(extras());
  }

 private:
  uint32_t extras() const {
    uint32_t lanes = 0;
    for (const uint32_t paid : paid_) lanes += std::popcount(paid % bit(kSidePlace));
    return std::max(lanes, 1U) - 1;
  }

  std::mutex mutex_;
  LaneBudget::Share share_;
  std::array<uint32_t, kMaxRoutes> paid_{};
};

}  // namespace braid
