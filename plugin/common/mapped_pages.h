#pragma once

#include <sys/mman.h>

#include <memory>
#include <span>

#include "common/error.h"

namespace braid {

// Zeroed memory on pages of its own, as registering and pinning want it. It costs nothing until it is touched.
class MappedPages {
 public:
  explicit MappedPages(size_t bytes) : start_(map(bytes), Unmap{bytes}) {}

  std::byte* data() const { return start_.get(); }
  std::span<std::byte> all() const { return {start_.get(), start_.get_deleter().bytes}; }

 private:
  struct Unmap {
    void operator()(std::byte* start) const { ::munmap(start, bytes); }
    size_t bytes;
  };

  static std::byte* map(size_t bytes) {
    void* const start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throwErrno("allocate buffers");
    return static_cast<std::byte*>(start);
  }

  std::unique_ptr<std::byte, Unmap> start_;
};

}  // namespace braid
