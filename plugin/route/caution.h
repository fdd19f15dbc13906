#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "common/clock.h"

namespace braid {

// How tightly a TCP rail limits what is in flight. Level 0 is no limit, and each loss adds a level, which halves it.
//
// A host's acknowledgements wait behind its own data. So one that keeps more in flight than its peers starves its own
// intake, and the collective waits for it. A host that loses packets therefore tells its peers, who take its level.
class Caution {
 public:
  static constexpr uint32_t kHighest = 4;

  uint32_t level() const { return level_.load(std::memory_order_relaxed); }
  // Counts the losses that the peers should hear of.
  uint32_t episodes() const { return episodes_.load(std::memory_order_relaxed); }

  void onLoss(Time now);
  void onReport(uint32_t level, Time now);
  // Steps down after a long time without either.
  void relax(Time now);

 private:
  std::mutex mutex_;
  std::atomic<uint32_t> level_{0};
  std::atomic<uint32_t> episodes_{0};
  Time since_{};
};

}  // namespace braid
