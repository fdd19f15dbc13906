#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cassert>
#include <cstddef>
#include <cstdint>

namespace braid {

// A queue of fixed capacity for one thread.
template <typename T, size_t Capacity>
class Ring {
  static_assert(std::has_single_bit(Capacity));

 public:
  size_t size() const { return tail_ - head_; }
  bool empty() const { return head_ == tail_; }
  bool full() const { return size() == Capacity; }

  T& front() { return items_[head_ % Capacity]; }
  const T& front() const { return items_[head_ % Capacity]; }
  const T& back() const { return items_[(tail_ - 1) % Capacity]; }
  const T& operator[](size_t index) const { return items_[(head_ + index) % Capacity]; }

  void push(const T& item) {
    assert(!full());
    items_[tail_++ % Capacity] = item;
  }
  // The item lasts until the next push.
  const T& pop() {
    assert(!empty());
    return items_[head_++ % Capacity];
  }

 private:
  std::array<T, Capacity> items_{};
  uint32_t head_ = 0;
  uint32_t tail_ = 0;
};

// A queue of fixed capacity from one producer to one consumer, without a lock.
template <typename T, size_t Capacity>
class Handoff {
  static_assert(std::has_single_bit(Capacity));

 public:
  bool push(const T& item) {
    const uint32_t tail = tail_.load(std::memory_order_relaxed);
    if (tail - head_.load(std::memory_order_acquire) == Capacity) return false;
    items_[tail % Capacity] = item;
    tail_.store(tail + 1, std::memory_order_release);
    return true;
  }

  bool pop(T& item) {
    const uint32_t head = head_.load(std::memory_order_relaxed);
    if (head == tail_.load(std::memory_order_acquire)) return false;
    item = items_[head % Capacity];
    head_.store(head + 1, std::memory_order_release);
    return true;
  }

 private:
  alignas(64) std::atomic<uint32_t> head_{0};
  alignas(64) std::atomic<uint32_t> tail_{0};
  std::array<T, Capacity> items_{};
};

}  // namespace braid
