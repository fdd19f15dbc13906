#pragma once

#include <array>

#include "net/telemetry/message.h"

namespace braid {

class Comm;

// What NCCL holds for a send, a receive or a flush.
struct Request {
  Comm* comm = nullptr;
  bool done = false;
  telemetry::Mark mark;
};

// A fixed stock of requests. The last one returned is the next one taken, while it is still in the cache.
template <typename T, size_t Capacity>
class RequestPool {
 public:
  explicit RequestPool(Comm& comm) {
    for (size_t i = 0; i < Capacity; ++i) (free_[i] = &items_[Capacity - 1 - i])->comm = &comm;
  }
  RequestPool(const RequestPool&) = delete;
  RequestPool& operator=(const RequestPool&) = delete;

  bool exhausted() const { return freeCount_ == 0; }
  T& next() { return *free_[freeCount_ - 1]; }
  T& take() {
    T& request = *free_[--freeCount_];
    request.done = false;
    return request;
  }
  void giveBack(T& item) { free_[freeCount_++] = &item; }
  // These include the ones that are not taken.
  const std::array<T, Capacity>& all() const { return items_; }

 private:
  std::array<T, Capacity> items_{};
  std::array<T*, Capacity> free_{};
  size_t freeCount_ = Capacity;
};

}  // namespace braid
