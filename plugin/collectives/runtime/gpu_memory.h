// Memory that a GPU's kernels can reach. Its context must be current in all calls.
#pragma once

#include <cstring>

#include "collectives/offload/pages.h"
#include "collectives/runtime/cuda.h"

namespace braid::collective {

// Host memory, at one address for the host and the GPU.
class PinnedPages final : public offload::Pages {
 public:
  explicit PinnedPages(const Cuda& cuda) : cuda_(cuda) {}
  ~PinnedPages() override {
    for (void* block : blocks_) cuda_.hostFree(block);
  }

  std::byte* take(size_t bytes) override {
    constexpr unsigned kPortableAndMapped = 3;
    void* block = nullptr;
    cuda_.check(cuda_.hostAlloc(&block, bytes, kPortableAndMapped), "pin host memory");
    return static_cast<std::byte*>(std::memset(blocks_.emplace_back(block), 0, bytes));
  }

 private:
  const Cuda& cuda_;
  std::vector<void*> blocks_;
};

// The GPU's own.
class GpuBlock {
 public:
  GpuBlock(const Cuda& cuda, size_t bytes) : cuda_(cuda) {
    cuda.check(cuda.allocate(&address_, bytes), "allocate GPU memory");
  }
  ~GpuBlock() { cuda_.free(address_); }
  GpuBlock(const GpuBlock&) = delete;
  GpuBlock& operator=(const GpuBlock&) = delete;

  std::byte* data() const { return reinterpret_cast<std::byte*>(address_); }

 private:
  const Cuda& cuda_;
  cu::Address address_ = 0;
};

}  // namespace braid::collective
