#include "net/cc/rail_load.h"

#include <algorithm>

namespace braid {
namespace {

// A period of work ends when the rail falls idle. In a short one, the round trips at its start and end would weigh in.
// One that is cut off must be long enough to outweigh what is half done, since a NIC works on all its queues at once.
constexpr uint64_t kShortestPeriod = 8 << 20;
constexpr uint64_t kLongestPeriod = 64 << 20;
constexpr double kShortBelow = 0.88;

// A slow lane that stalls NCCL's window makes the rail work in bursts. They count together, against a lower bar.
constexpr uint64_t kShortestBurst = 512 << 10;
constexpr double kBurstsShortBelow = 0.5;

// An even all-to-all also thins out between its batches, but only for a moment.
constexpr uint32_t kThinningFactor = 4;
constexpr auto kThinFor = std::chrono::microseconds(300);

constexpr auto kCongestionLasts = std::chrono::milliseconds(500);
constexpr auto kFollowingLasts = std::chrono::milliseconds(20);

}  // namespace

void RailLoad::onConnectionBusy(uint64_t sent, Time now) {
  const uint32_t busy = connections_.fetch_add(1, std::memory_order_relaxed) + 1;
  if (busy > peak_.load(std::memory_order_relaxed)) peak_.store(busy, std::memory_order_relaxed);
  if (busy != 1) return;
  busySince_.store(now, std::memory_order_relaxed);
  fannedOutAt_.store(now, std::memory_order_relaxed);
  countedUntil_.store(now, std::memory_order_relaxed);
  startPeriod(sent, now);
}

uint32_t RailLoad::usualFanOut() const {
  return std::max(peak_.load(std::memory_order_relaxed), previousPeak_.load(std::memory_order_relaxed)) * link.sharers;
}

bool RailLoad::hasThinnedOut(Time now) const {
  return kThinningFactor * fanOut() < usualFanOut() && now > fannedOutAt_.load(std::memory_order_relaxed) + kThinFor;
}

void RailLoad::startPeriod(uint64_t sent, Time now) {
  periodStart_.store(now, std::memory_order_relaxed);
  sentAtStart_.store(sent, std::memory_order_relaxed);
}

void RailLoad::onProgress(uint64_t sent, Time now) {
  sent_.store(sent, std::memory_order_relaxed);
  busyTime_.store(busyTime() + (now - countedUntil_.load(std::memory_order_relaxed)), std::memory_order_relaxed);
  countedUntil_.store(now, std::memory_order_relaxed);
  if (kThinningFactor * fanOut() >= usualFanOut()) fannedOutAt_.store(now, std::memory_order_relaxed);
  const uint64_t start = sentAtStart_.load(std::memory_order_relaxed);
  if (sent < start + (busyConnections() == 0 ? kShortestBurst : kLongestPeriod)) return;
  previousPeak_.store(peak_.exchange(busyConnections(), std::memory_order_relaxed), std::memory_order_relaxed);
  const uint64_t bytes = sent - start;
  const double due = link.fullRate * toSeconds(now - periodStart_.load(std::memory_order_relaxed));
  startPeriod(sent, now);
  if (bytes >= kShortestPeriod)
    return short_.store(static_cast<double>(bytes) < kShortBelow * due, std::memory_order_relaxed);

  const std::lock_guard lock(mutex_);
  bursts_.bytes += bytes;
  bursts_.due += due;
  if (bursts_.bytes < kShortestPeriod) return;
  short_.store(static_cast<double>(bursts_.bytes) < kBurstsShortBelow * bursts_.due, std::memory_order_relaxed);
  bursts_ = {};
}

void RailLoad::onCongestion(Time now) {
  congestedUntil_.store(now + kCongestionLasts, std::memory_order_relaxed);
  spraysUntil_.store(now + kCongestionLasts, std::memory_order_relaxed);
}

void RailLoad::onPeersCongestion(Time now) {
  if (spraysUntil_.load(std::memory_order_relaxed) < now + kFollowingLasts)
    spraysUntil_.store(now + kFollowingLasts, std::memory_order_relaxed);
}

}  // namespace braid
