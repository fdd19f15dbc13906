#pragma once

#include "cuda_driver.h"

namespace braid::sim {

// The NIC's way into the memory of one CUDA context. A kernel may be spinning on what it copies, so it never waits for
// the device, and lasts as long as the process: freeing its pinned buffer would wait.
class Gpu {
 public:
  // Null unless the range is device memory. It may allocate, so call it without the NIC's lock.
  static Gpu* owning(const void* address, size_t length);

  explicit Gpu(cuda::Context context);

  // Up to kMaxPacketBytes, under the NIC's lock, from any thread. The bytes are in place on return.
  void read(std::byte* to, const std::byte* from, size_t size);
  // The flags of NCCL's LL and LL128 lines land after their data.
  void write(std::byte* to, const std::byte* from, size_t size);

 private:
  void writeLines(cuda::Pointer to, size_t size);
  void writeColumn(cuda::Pointer to, size_t offset, size_t width, size_t pitch, size_t rows);

  cuda::Context context_;
  cuda::Stream stream_ = nullptr;
  std::byte* bounce_ = nullptr;
};

}  // namespace braid::sim
