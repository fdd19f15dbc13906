// What the collective library uses of CUDA's driver API, beyond what staging does.
#pragma once

#include <cstring>
#include <functional>
#include <span>

#include "collectives/offload/pages.h"
#include "common/cuda/driver.h"

namespace braid::gpu::cu {

using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;
using Graph = struct OpaqueGraph*;
using UserObject = struct OpaqueUserObject*;

constexpr unsigned kDestructorWithoutSync = 1;
constexpr unsigned kMoveReference = 1;
constexpr unsigned kExternalEvent = 1;

}  // namespace braid::gpu::cu

namespace braid::collective {

namespace cu = gpu::cu;

// The graph that a stream's work goes into, if it is being captured.
struct Capture {
  unsigned long long id = 0;
  cu::Graph graph = nullptr;
};

struct Cuda : gpu::Driver {
  // Throws unless the program has loaded the driver.
  static const Cuda& get();

  // Of the calling thread, as an ordinal.
  int currentGpu() const;
  Capture captureOf(cu::Stream stream) const;
  // CUDA calls `action` from a thread of its own, where it may make no CUDA call.
  void whenGraphIsGone(const Capture& capture, std::function<void()> action) const;
  // A descriptor for whole pages of GPU memory, which the caller closes.
  int exportDmaBuf(cu::Address start, size_t bytes) const;

  cu::Result (*contextGpu)(int*);
  cu::Result (*pciAddressOf)(char*, int, int);
  cu::Result (*eventRecordWithFlags)(cu::Event, cu::Stream, unsigned);
  cu::Result (*allocate)(cu::Address*, size_t);
  cu::Result (*free)(cu::Address);
  cu::Result (*streamCreateWithPriority)(cu::Stream*, unsigned, int);
  cu::Result (*streamSynchronize)(cu::Stream);
  cu::Result (*streamWaitEvent)(cu::Stream, cu::Event, unsigned);
  cu::Result (*eventSynchronize)(cu::Event);
  cu::Result (*captureInfo)(cu::Stream, int*, unsigned long long*, cu::Graph*, const void**, size_t*);
  cu::Result (*userObjectCreate)(cu::UserObject*, void*, void (*)(void*), unsigned, unsigned);
  cu::Result (*userObjectRelease)(cu::UserObject, unsigned);
  cu::Result (*graphRetainUserObject)(cu::Graph, cu::UserObject, unsigned, unsigned);
  cu::Result (*moduleLoad)(cu::Module*, const void*);
  cu::Result (*moduleUnload)(cu::Module);
  cu::Result (*moduleGetFunction)(cu::Function*, cu::Module, const char*);
  // The three dimensions of the grid and of a block, and the shared bytes.
  cu::Result (*launch)(cu::Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, cu::Stream,
                       void**, void**);
};

// A stream apart from the caller's, whose kernels go before any that wait for the GPU.
class OwnStream {
 public:
  explicit OwnStream(const Cuda& cuda);
  ~OwnStream() { cuda_.streamDestroy(stream_); }
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;

  cu::Stream get() const { return stream_; }
  void await(const char* action) const { cuda_.check(cuda_.streamSynchronize(stream_), action); }
  // It waits for the copy.
  void upload(std::byte* to, std::span<const std::byte> from) const;

 private:
  const Cuda& cuda_;
  cu::Stream stream_ = nullptr;
};

class OwnEvent {
 public:
  explicit OwnEvent(const Cuda& cuda) : cuda_(cuda) {
    cuda.check(cuda.eventCreate(&event_, cu::kEventWithoutTiming), "create an event");
  }
  ~OwnEvent() { cuda_.eventDestroy(event_); }
  OwnEvent(const OwnEvent&) = delete;
  OwnEvent& operator=(const OwnEvent&) = delete;

  cu::Event get() const { return event_; }

 private:
  const Cuda& cuda_;
  cu::Event event_ = nullptr;
};

// The context that CUDA's runtime, and so NCCL, uses on a GPU.
class PrimaryContext {
 public:
  PrimaryContext(const Cuda& cuda, int ordinal);
  ~PrimaryContext() { cuda_.primaryRelease(device_); }
  PrimaryContext(const PrimaryContext&) = delete;
  PrimaryContext& operator=(const PrimaryContext&) = delete;

  cu::Context get() const { return context_; }

 private:
  const Cuda& cuda_;
  int device_ = 0;
  cu::Context context_ = nullptr;
};

// Memory that a GPU's kernels can reach. Its context must be current in all calls.
// Host memory, at one address for the host and the GPU.
class PinnedPages final : public offload::PageAllocator {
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
