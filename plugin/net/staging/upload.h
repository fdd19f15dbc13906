#pragma once

#include <algorithm>
#include <bit>
#include <span>

#include "common/cuda/driver.h"

namespace braid::gpu {

inline constexpr size_t kLargestSmallUpload = 64 << 10;  // 24 KiB with driver 580

// The driver gives a small plain copy to the compute engine. There it waits for its context's time slice, which behind
// another context's spinning kernel takes 2.4 ms. A copy of several rows goes to a copy engine.
inline cu::Result uploadByCopyEngine(const Driver& driver, cu::Stream stream, std::byte* device,
                                     std::span<const std::byte> host) {
  const size_t size = host.size();
  if (size < 2 || size > kLargestSmallUpload)
    return driver.copyToDevice(cu::addressOf(device), host.data(), size, stream);

  const auto inRows = [&](size_t offset, size_t bytes, size_t width) -> cu::Result {
    if (bytes == 0) return cu::kSuccess;
    const cu::PitchedCopy copy{
        .source = {.memoryType = cu::kMemoryHost, .host = host.data() + offset, .pitch = width},
        .target = {.memoryType = cu::kMemoryDevice, .device = cu::addressOf(device + offset), .pitch = width},
        .widthBytes = width,
        .height = bytes / width};
    return driver.copyPitched(&copy, stream);
  };
  // A kernel may poll each word and clear it when it comes. So no byte is written twice, and no row ends inside a word.
  constexpr size_t kTwoWords = 2 * sizeof(uint64_t);
  const size_t tail = size % kTwoWords == 0 ? 0 : std::min(size, kTwoWords + size % kTwoWords);
  const size_t body = size - tail;
  const size_t word = std::min(size_t{1} << std::countr_zero(size), size / 2);
  const cu::Result result = inRows(0, body, body / 2);
  return result != cu::kSuccess ? result : inRows(body, tail, word);
}

}  // namespace braid::gpu
