// The way in and out of one CUDA context: a stream and a ring of pinned chunks, all made beforehand.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "common/cuda/driver.h"
#include "net/staging/store_order.h"

namespace braid::gpu {

// Whose memory it is: a context's or, if it comes from cuMemCreate, only a device's.
struct Owner {
  static Owner of(const Driver& driver, const std::byte* device);

  bool operator==(const Owner&) const = default;

  cu::Context context;
  int ordinal;
};

// Any call may block in CUDA. The destructor waits for the device.
class Pipe {
 public:
  static constexpr size_t kChunks = 8;
  static constexpr size_t kChunkBytes = size_t{256} * 1024;
  static_assert(kChunkBytes % kLongestLine == 0);

  // In the owner's context or, if it has none, the device's primary one.
  Pipe(const Driver& driver, Owner owner);

  std::byte* chunk(size_t index) const { return static_cast<std::byte*>(pinned_.get()) + index * kChunkBytes; }

  size_t freeBytes() const;  // on the GPU

  // These begin a copy. Even if they throw, the chunk is busy until it has been marked and the mark is reached.
  void download(size_t index, const std::byte* device, size_t size);
  void upload(size_t index, std::byte* device, size_t size, std::span<const Stripe> first);

  void mark(size_t index);
  // Throws for good once the stream has failed.
  bool reached(size_t index);

 private:
  template <typename Handle>
  using Held = std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

  template <typename Handle>
  Held<Handle> hold(Handle handle, cu::Result (*destroy)(Handle));

  void uploadStripe(const std::byte* host, std::byte* device, size_t size, Stripe stripe);

  const Driver driver_;
  cu::Context context_;
  Held<cu::Context> primary_;
  Held<void*> pinned_;
  Held<cu::Stream> stream_;
  std::array<Held<cu::Event>, kChunks> marks_;
  cu::Result failure_ = cu::kSuccess;
};

}  // namespace braid::gpu
