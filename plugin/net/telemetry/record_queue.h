#pragma once

#include <atomic>
#include <vector>

#include "net/telemetry/trace_layout.h"

namespace braid::telemetry {

// From any threads to one. It has no lock, so neither a slow disk nor an exit from a signal handler can hold one up.
class RecordQueue {
 public:
  explicit RecordQueue(size_t capacity) : cells_(capacity) {}

  // A full queue drops the record.
  void push(const MessageRecord& record) {
    uint64_t place = claimed_.load(std::memory_order_relaxed);
    do {
      if (place >= taken_.load(std::memory_order_acquire) + cells_.size()) {
        dropped_.fetch_add(1, std::memory_order_relaxed);
        return;
      }
    } while (!claimed_.compare_exchange_weak(place, place + 1, std::memory_order_relaxed));
    Cell& cell = cells_[place % cells_.size()];
    cell.record = record;
    cell.serial.store(place + 1, std::memory_order_release);
  }

  // It gives the record its serial.
  bool pop(MessageRecord& record) {
    const uint64_t place = taken_.load(std::memory_order_relaxed);
    const Cell& cell = cells_[place % cells_.size()];
    if (cell.serial.load(std::memory_order_acquire) != place + 1) return false;
    record = cell.record;
    record.serial = place + 1;
    taken_.store(place + 1, std::memory_order_release);
    return true;
  }

  uint64_t dropped() const { return dropped_.load(std::memory_order_relaxed); }

 private:
  struct Cell {
    std::atomic<uint64_t> serial{0};
    MessageRecord record;
  };

  std::vector<Cell> cells_;
  alignas(64) std::atomic<uint64_t> claimed_{0};
  std::atomic<uint64_t> dropped_{0};
  alignas(64) std::atomic<uint64_t> taken_{0};
};

}  // namespace braid::telemetry
