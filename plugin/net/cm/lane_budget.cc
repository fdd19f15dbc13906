#include "net/cm/lane_budget.h"

#include <sys/resource.h>

#include <algorithm>

namespace braid {
namespace {

// A small job may have this many extras. A large one has one for each connection, which is twice NCCL's own lanes.
constexpr uint64_t kFreeExtras = 1024;

// The rest of a limit is for connections still to come, and for the rest of the program.
constexpr uint64_t kLimitOverExtrasUse = 4;

}  // namespace

uint64_t mostDescriptors() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

LaneBudget::Share::Share(LaneBudget& budget) : budget_(budget) {
  const std::lock_guard lock(budget_.mutex_);
  ++budget_.ends_;
}

LaneBudget::Share::~Share() {
  const std::lock_guard lock(budget_.mutex_);
  --budget_.ends_;
  budget_.extras_ -= extras_;
}

uint32_t LaneBudget::Share::resize(uint32_t extras, bool asked) {
  const std::lock_guard lock(budget_.mutex_);
  if (extras > extras_) extras = std::min<uint64_t>(extras, extras_ + budget_.spare(asked));
  budget_.extras_ = budget_.extras_ - extras_ + extras;
  return extras_ = extras;
}

uint64_t LaneBudget::spare(bool asked) const {
  const auto left = [](uint64_t most, uint64_t used) { return most - std::min(most, used); };
  const uint64_t belowLimit = left(limit_() / kLimitOverExtrasUse, ends_ * firstCost_ + extras_);
  return asked ? belowLimit : std::min(belowLimit, left(std::max(kFreeExtras, ends_), extras_));
}

}  // namespace braid
