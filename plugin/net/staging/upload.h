#pragma once

#include <span>

#include "common/cuda/driver.h"

namespace braid::gpu {

// Calls `visit(offset, width, rows)` for the one or two rectangles in which so many bytes should go to the GPU.
//
// The driver gives a small plain copy to the compute engine. There it waits for its context's time slice, which behind
// another context's spinning kernel takes 2.4 ms. A copy of two rows always goes to a copy engine.
void forEachRectangle(size_t size, const auto& visit) {
  constexpr size_t kLargestSmallCopy = 64 << 10;  // 24 KiB with driver 580
  if (size < 2 || size > kLargestSmallCopy) return visit(0, size, 1);
  // Rows end between 64-bit words where they can. What is then left over goes with bytes that have gone already.
  const size_t unit = size >= 2 * sizeof(uint64_t) ? sizeof(uint64_t) : 1;
  const size_t width = size / (2 * unit) * unit;
  visit(0, width, 2);
  if (2 * width != size) visit(size - 2 * unit, unit, 2);
}

inline cu::Result uploadByCopyEngine(const Driver& driver, cu::Stream stream, std::byte* device,
                                     std::span<const std::byte> host) {
  cu::Result result = cu::kSuccess;
  forEachRectangle(host.size(), [&](size_t offset, size_t width, size_t rows) {
    const cu::PitchedCopy copy{
        .source = {.memoryType = cu::kMemoryHost, .host = host.data() + offset, .pitch = width},
        .target = {.memoryType = cu::kMemoryDevice, .device = cu::addressOf(device + offset), .pitch = width},
        .widthBytes = width,
        .height = rows};
    if (result != cu::kSuccess) return;
    result = rows == 1 ? driver.copyToDevice(copy.target.device, copy.source.host, width, stream)
                       : driver.copyPitched(&copy, stream);
  });
  return result;
}

}  // namespace braid::gpu
