#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>

#include "route/window.h"

namespace braid {

// For TCP, whose streams wait in one queue: how many bytes all of a rail's connections together may have in flight.
class SendWindow {
 public:
  explicit SendWindow(const Window::Rail& rail) : caution_(rail.caution), window_(rail), bytes_(window_.bytes()) {}

  Caution& caution() const { return *caution_; }
  uint64_t bytes() const { return bytes_.load(std::memory_order_relaxed); }
  bool hasRoom() const { return paced_.load(std::memory_order_relaxed) < bytes(); }
  void onPaced(uint64_t bytes) { paced_.fetch_add(bytes, std::memory_order_relaxed); }
  void onPacedGone(uint64_t bytes) { paced_.fetch_sub(bytes, std::memory_order_relaxed); }

  // Of any slice, paced or not. The rail's idle time does not count.
  void onDelivered(uint64_t bytes, double roundTrip, Time busySince, Time now) {
    const std::lock_guard lock(mutex_);
    const Time from = std::max(countedUntil_, busySince);
    countedUntil_ = std::max(from, now);
    window_.onTurnaround(roundTrip);
    window_.onArrival(bytes, toSeconds(countedUntil_ - from), /*limited=*/true);
    bytes_.store(window_.bytes(), std::memory_order_relaxed);
  }

 private:
  Caution* const caution_;
  std::atomic<uint64_t> paced_{0};
  std::mutex mutex_;
  Time countedUntil_{};
  Window window_;
  std::atomic<uint64_t> bytes_;
};

}  // namespace braid
