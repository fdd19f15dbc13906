#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string>

#include "common/bits.h"
#include "common/limits.h"
#include "net/staging/staging.h"

namespace braid {

// Bit i stands for route i of a connection.
using RouteMask = uint32_t;
inline constexpr RouteMask kAllRoutes = bit(kMaxRoutes) - 1;

// What the caller asks to register.
struct MemoryRange {
  std::byte* data = nullptr;
  size_t size = 0;
  bool onGpu = false;
  int dmaBuf = -1;  // valid only during the call
  uint64_t dmaBufOffset = 0;
};

// Memory that is registered with one connection.
struct Memory {
  virtual ~Memory() = default;

  bool covers(const std::byte* data, size_t size) const {
    const auto address = reinterpret_cast<uintptr_t>(data);
    return address >= begin && address <= end && size <= end - address;
  }
  // Where the processor finds these bytes: in place, or for GPU memory in its bounce buffer.
  uintptr_t onHost(const std::byte* data) const { return reinterpret_cast<uintptr_t>(data) + bounceOffset; }

  // The routes whose NICs touch the memory itself.
  RouteMask inPlace() const { return keyed.load(std::memory_order_acquire) & ~bounced; }

  uintptr_t begin = 0;
  uintptr_t end = UINTPTR_MAX;
  bool onGpu = false;

  // A route may touch the memory if it needs no keys, or has them. It joins `keyed` once its keys are in place.
  RouteMask keyless = kAllRoutes;
  std::atomic<RouteMask> keyed = 0;
  std::array<uint32_t, kMaxRoutes> localKeys{};
  std::array<uint32_t, kMaxRoutes> remoteKeys{};

  // These routes reach GPU memory only through a copy in host memory.
  RouteMask bounced = 0;
  std::shared_ptr<gpu::BounceBuffer> bounce;
  uintptr_t bounceOffset = 0;
  std::string whyNoBounce;
};

}  // namespace braid
