#pragma once

#include <array>
#include <cstddef>

namespace braid {

// A fixed stock of requests. The last one returned is the next one taken, while it is still in the cache.
template <typename T, size_t Capacity>
class RequestPool {
 public:
  RequestPool() {
    for (size_t i = 0; i < Capacity; ++i) free_[i] = &items_[Capacity - 1 - i];
  }
  RequestPool(const RequestPool&) = delete;
  RequestPool& operator=(const RequestPool&) = delete;

  bool exhausted() const { return freeCount_ == 0; }
  T& next() { return *free_[freeCount_ - 1]; }
  T& take() { return *free_[--freeCount_]; }
  void giveBack(T& item) { free_[freeCount_++] = &item; }

  // Taken or not.
  const std::array<T, Capacity>& all() const { return items_; }

 private:
  std::array<T, Capacity> items_{};
  std::array<T*, Capacity> free_{};
  size_t freeCount_ = Capacity;
};

}  // namespace braid
