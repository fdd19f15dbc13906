#include "route/caution.h"

#include <algorithm>

namespace braid {
namespace {

// The streams of one overflow report it one by one.
constexpr auto kEpisode = std::chrono::milliseconds(100);
constexpr auto kCalm = std::chrono::seconds(20);

}  // namespace

void Caution::onLoss(Time now) {
  const std::lock_guard lock(mutex_);
  if (level() != 0 && now < since_ + kEpisode) return;
  level_ = std::min(level() + 1, kHighest);
  ++episodes_;
  since_ = now;
}

void Caution::onReport(uint32_t level, Time now) {
  const std::lock_guard lock(mutex_);
  if (level < level_) return;
  level_ = std::min(level, kHighest);
  since_ = now;
}

void Caution::relax(Time now) {
  const std::lock_guard lock(mutex_);
  if (level() == 0 || now < since_ + kCalm) return;
  --level_;
  since_ = now;
}

}  // namespace braid
