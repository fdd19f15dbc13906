#pragma once

#include <cstddef>
#include <vector>

#include "common/mapped_pages.h"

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

class HostPages final : public PageAllocator {
 public:
  std::byte* take(size_t bytes) override { return mappings_.emplace_back(bytes).data(); }

 private:
  std::vector<MappedPages> mappings_;
};

}  // namespace braid::offload
