// What the collective library uses of CUDA's driver API, beyond what staging does.
#pragma once

#include "gpu/driver.h"

namespace braid::gpu::cu {

using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;
using Graph = struct OpaqueGraph*;
using UserObject = struct OpaqueUserObject*;

constexpr unsigned kDestructorWithoutSync = 1;
constexpr unsigned kMoveReference = 1;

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

  Capture captureOf(cu::Stream stream) const;

  cu::Result (*allocate)(cu::Address*, size_t);
  cu::Result (*free)(cu::Address);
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

}  // namespace braid::collective
