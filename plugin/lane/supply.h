// How a connection that is under way gets more lanes.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace braid {

class LaneSupply {
 public:
  virtual ~LaneSupply() = default;

  // Has a lane opened in the background. It replaces any that is in this place, which must be idle and stay so.
  // False if none can be spared.
  virtual bool order(uint32_t route, uint32_t lane) = 0;
};

// New lanes on their way from the background thread to their connection, which may have closed meanwhile.
template <typename T>
class Nursery {
 public:
  struct Entry {
    uint32_t route = 0;
    uint32_t lane = 0;
    std::optional<T> made;  // empty if that failed
  };

  // False if the connection has stopped.
  bool add(Entry entry) {
    const std::lock_guard lock(mutex_);
    if (closed_) return false;
    entries_.push_back(std::move(entry));
    occupied_.store(true, std::memory_order_release);
    return true;
  }

  // A queue pair takes the peer's writes even while it waits here.
  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    entries_.clear();
  }

  template <typename Adopt>
  void empty(Adopt adopt) {
    if (!occupied_.load(std::memory_order_acquire)) return;
    std::unique_lock lock(mutex_);
    std::vector<Entry> taken = std::exchange(entries_, {});
    occupied_.store(false, std::memory_order_relaxed);
    lock.unlock();
    for (Entry& entry : taken) adopt(entry);
  }

 private:
  std::atomic<bool> occupied_{false};
  std::mutex mutex_;
  std::vector<Entry> entries_;
  bool closed_ = false;
};

}  // namespace braid
