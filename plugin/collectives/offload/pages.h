#pragma once

#include <cstddef>

namespace braid::offload {

// Hands out zeroed memory on pages of its own, and frees it all at the end.
class PageAllocator {
 public:
  PageAllocator() = default;
  PageAllocator(const PageAllocator&) = delete;
  PageAllocator& operator=(const PageAllocator&) = delete;
  virtual ~PageAllocator() = default;

  virtual std::byte* take(size_t bytes) = 0;

  template <typename T>
  T* takeFor(size_t count = 1) {
    return reinterpret_cast<T*>(take(count * sizeof(T)));
  }
};

}  // namespace braid::offload
