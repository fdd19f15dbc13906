#pragma once

#include <atomic>
#include <ctime>

namespace braid {

// For the data path, where a lock is almost always free and soon free again. Unlike a mutex it calls nothing, and
// needs no atomic exchange to unlock, since it wakes nobody: a waiter spins, and then looks again between naps.
class BriefLock {
 public:
  bool try_lock() { return !taken_.exchange(true, std::memory_order_acquire); }
  void lock() {
    if (!try_lock()) wait();
  }
  void unlock() { taken_.store(false, std::memory_order_release); }

 private:
  // A few microseconds. A holder that takes longer has lost its core, perhaps to the waiter.
  static constexpr int kSpins = 8192;
  // Not for sleep_for, which resumes after each signal, and under a fast profiler never ends.
  static constexpr timespec kNap{.tv_nsec = 20'000};

  [[gnu::cold, gnu::noinline]] void wait() {
    for (;; ::nanosleep(&kNap, nullptr)) {
      for (int spin = 0; spin < kSpins; ++spin) {
        if (!taken_.load(std::memory_order_relaxed) && try_lock()) return;
      }
    }
  }

  std::atomic<bool> taken_{false};
};

}  // namespace braid
