#pragma once

#include <array>
#include <mutex>
#include <span>

#include "net/connection.h"
#include "route/lane_budget.h"

namespace braid {

// The places for lanes that one end of a connection has paid for out of the budget.
class Places {
 public:
  Places(LaneBudget& budget, std::span<const RouteUse> routes) : share_(budget) {
    uint32_t lanes = 0;
    for (size_t route = 0; route < routes.size(); ++route) {
      paid_[route] = (1U << routes[route].lanes) - 1;
      lanes += routes[route].lanes;
    }
    share_.resize(lanes - 1, /*asked=*/true);
  }

  enum class Taken { kNothing, kNew, kAgain };

  Taken take(uint32_t route, uint32_t lane) {
    const std::lock_guard lock(mutex_);
    if ((paid_[route] >> lane & 1) != 0) return Taken::kAgain;
    const uint32_t wanted = share_.extras() + 1;
    if (share_.resize(wanted) != wanted) return Taken::kNothing;
    paid_[route] |= 1U << lane;
    return Taken::kNew;
  }

  // For a new place whose lane could not be had.
  void giveBack(uint32_t route, uint32_t lane) {
    const std::lock_guard lock(mutex_);
    paid_[route] &= ~(1U << lane);
    share_.resize(share_.extras() - 1);
  }

 private:
  std::mutex mutex_;
  LaneBudget::Share share_;
  std::array<uint32_t, kMaxRoutes> paid_{};
};

}  // namespace braid
