#pragma once

#include <span>

#include "common/cuda/driver.h"

namespace braid::gpu {

inline constexpr size_t kLargestSmallUpload = 64 << 10;  // 24 KiB with driver 580

// The driver gives a small plain copy to the compute engine. There it waits for its context's time slice, which behind
// another context's spinning kernel takes 2.4 ms. A copy of two rows always goes to a copy engine.
inline cu::Result uploadByCopyEngine(const Driver& driver, cu::Stream stream, std::byte* device,
                                     std::span<const std::byte> host) {
  const size_t size = host.size();
  if (size < 2 || size > kLargestSmallUpload)
    return driver.copyToDevice(cu::addressOf(device), host.data(), size, stream);

  const auto twoRows = [&](size_t offset, size_t width) {
    const cu::PitchedCopy copy{
        .source = {.memoryType = cu::kMemoryHost, .host = host.data() + offset, .pitch = width},
        .target = {.memoryType = cu::kMemoryDevice, .device = cu::addressOf(device + offset), .pitch = width},
        .widthBytes = width,
        .height = 2};
    return driver.copyPitched(&copy, stream);
  };
  // Rows end between 64-bit words where they can. What is then left over goes with bytes that have gone already.
  const size_t unit = size >= 2 * sizeof(uint64_t) ? sizeof(uint64_t) : 1;
  const size_t width = size / (2 * unit) * unit;
  const cu::Result result = twoRows(0, width);
  return result != cu::kSuccess || 2 * width == size ? result : twoRows(size - 2 * unit, unit);
}

}  // namespace braid::gpu
