#include "collectives/offload/pages.h"

#include <sys/mman.h>

#include "common/error.h"

namespace braid::offload {

HostPages::~HostPages() {
  for (const std::span<std::byte> mapping : mappings_) ::munmap(mapping.data(), mapping.size());
}

std::byte* HostPages::take(size_t bytes) {
  void* const start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throwErrno("allocate the offload engine's buffers");
  return mappings_.emplace_back(static_cast<std::byte*>(start), bytes).data();
}

}  // namespace braid::offload
