// The few calls of the CUDA driver API that the simulator makes, so that it builds without CUDA.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>

namespace braid::sim::cuda {

using Result = int;
using Pointer = uint64_t;
using Context = struct OpaqueContext*;
using Stream = struct OpaqueStream*;

constexpr Result kSuccess = 0;
constexpr Result kDeinitialised = 4;
constexpr int kContextAttribute = 1;
constexpr int kMemoryTypeAttribute = 2;
constexpr int kOrdinalAttribute = 9;
constexpr unsigned kHostMemory = 1;
constexpr unsigned kDeviceMemory = 2;
constexpr unsigned kNonBlocking = 1;

// CUDA_MEMCPY2D
struct Copy2d {
  struct Side {
    size_t x;
    size_t y;
    unsigned memoryType;
    const void* host;
    Pointer device;
    void* array;
    size_t pitch;
  };

  Side from;
  Side to;
  size_t width;
  size_t height;
};

// The library stays loaded, since CUDA cannot be unloaded safely.
class Driver {
  template <typename Function>
  Function* find(const char* name) {
    void* const symbol = library_ == nullptr ? nullptr : dlsym(library_, name);
    complete_ &= symbol != nullptr;
    return reinterpret_cast<Function*>(symbol);
  }
  template <typename... Arguments>
  struct Call {
    Call(Driver* driver, const char* name) : function(driver->find<Result(Arguments...)>(name)) {}
    Result operator()(Arguments... arguments) const { return function(arguments...); }

    Result (*function)(Arguments...);
  };

  void* library_ = dlopen("libcuda.so.1", RTLD_NOW);
  bool complete_ = true;

 public:
  bool isLoaded() const { return complete_; }

  Call<unsigned> init{this, "cuInit"};
  Call<Result, const char**> errorName{this, "cuGetErrorName"};
  Call<void*, int, Pointer> attribute{this, "cuPointerGetAttribute"};
  Call<Context*, unsigned, int> createContext{this, "cuCtxCreate_v2"};
  Call<Context> push{this, "cuCtxPushCurrent_v2"};
  Call<Context*> pop{this, "cuCtxPopCurrent_v2"};
  Call<Stream*, unsigned> createStream{this, "cuStreamCreate"};
  Call<Stream> synchronise{this, "cuStreamSynchronize"};
  Call<void**, size_t, unsigned> allocateHost{this, "cuMemHostAlloc"};
  Call<Pointer, const void*, size_t, Stream> toDevice{this, "cuMemcpyHtoDAsync_v2"};
  Call<void*, Pointer, size_t, Stream> toHost{this, "cuMemcpyDtoHAsync_v2"};
  Call<const Copy2d*, Stream> copy2d{this, "cuMemcpy2DAsync_v2"};
};

}  // namespace braid::sim::cuda
