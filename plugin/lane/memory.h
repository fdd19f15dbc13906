#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "common/bits.h"
#include "common/limits.h"
#include "net/staging/staging.h"

namespace braid {

// Bit i stands for route i of a connection.
using RouteMask = uint32_t;
inline constexpr RouteMask kAllRoutes = (1U << kMaxRoutes) - 1;

// What the caller asks to register.
struct MemoryRange {
  std::byte* data = nullptr;
  size_t size = 0;
  bool onGpu = false;
  int dmaBuf = -1;  // valid only during the call
  uint64_t dmaBufOffset = 0;
  std::shared_ptr<gpu::Mirror> mirror;  // of GPU memory that can be staged
};

// Memory that is registered with one connection.
struct Memory {
  Memory() = default;
  explicit Memory(const MemoryRange& range) : onGpu(range.onGpu && range.size != 0), mirror(range.mirror) {}
  virtual ~Memory() = default;

  bool covers(const std::byte* data, size_t size) const {
    const auto address = reinterpret_cast<uintptr_t>(data);
    return address >= begin && address <= end && size <= end - address;
  }

  uintptr_t begin = 0;
  uintptr_t end = UINTPTR_MAX;
  bool onGpu = false;
  // Those that may touch it. A route that opens later joins once its keys are in place.
  std::atomic<RouteMask> routes = kAllRoutes;
  std::array<uint32_t, kMaxRoutes> localKeys{};
  std::array<uint32_t, kMaxRoutes> remoteKeys{};

  std::shared_ptr<gpu::Mirror> mirror;
  std::string whyNoMirror;
};

}  // namespace braid
