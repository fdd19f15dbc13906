// The part of CUDA's driver API that staging uses, declared here so that the build needs no CUDA.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <string>

namespace braid::gpu {

namespace cu {

using Result = int;
using Address = unsigned long long;
using Context = struct OpaqueContext*;
using Stream = struct OpaqueStream*;
using Event = struct OpaqueEvent*;

constexpr Result kSuccess = 0;
constexpr Result kNotReady = 600;
constexpr int kPointerContext = 1;
constexpr int kPointerDeviceOrdinal = 9;
constexpr int kMemoryHost = 1;
constexpr int kMemoryDevice = 2;
constexpr int kCaptureRelaxed = 2;
constexpr unsigned kStreamNonBlocking = 1;
constexpr unsigned kEventWithoutTiming = 2;

// CUDA_MEMCPY2D
struct PitchedCopy {
  struct End {
    size_t xBytes;
    size_t y;
    int memoryType;
    const void* host;
    Address device;
    void* array;
    size_t pitch;
  };
  End source;
  End target;
  size_t widthBytes;
  size_t height;
};

inline Address addressOf(const std::byte* device) { return reinterpret_cast<uintptr_t>(device); }

}  // namespace cu

// The library that the program has loaded already. It throws if there is none, or if a function is missing.
class LoadedDriver {
 public:
  explicit LoadedDriver(const std::string& file);

  template <typename Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(find(name));
  }
  // Leaves it null where the driver is too old.
  template <typename Function>
  void bindIfThere(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(::dlsym(handle_, name));
  }

 private:
  void* find(const char* name) const;

  std::string file_;
  void* handle_;
};

struct Driver {
  static Driver attach(const std::string& file);

  std::string nameOf(cu::Result result) const;
  // Throws "cannot <action>: <error>".
  void check(cu::Result result, const char* action) const;

  cu::Result (*getErrorName)(cu::Result, const char**);
  cu::Result (*pointerGetAttribute)(void*, int, cu::Address);
  cu::Result (*deviceGet)(int*, int);
  cu::Result (*primaryRetain)(cu::Context*, int);
  cu::Result (*primaryRelease)(int);
  cu::Result (*contextCreate)(cu::Context*, unsigned, int);
  cu::Result (*contextDestroy)(cu::Context);
  cu::Result (*pushContext)(cu::Context);
  cu::Result (*popContext)(cu::Context*);
  cu::Result (*exchangeCaptureMode)(int*);
  cu::Result (*streamCreate)(cu::Stream*, unsigned);
  cu::Result (*streamDestroy)(cu::Stream);
  cu::Result (*eventCreate)(cu::Event*, unsigned);
  cu::Result (*eventDestroy)(cu::Event);
  cu::Result (*eventRecord)(cu::Event, cu::Stream);
  cu::Result (*eventQuery)(cu::Event);
  cu::Result (*memoryInfo)(size_t*, size_t*);
  cu::Result (*hostAlloc)(void**, size_t, unsigned);
  cu::Result (*hostFree)(void*);
  cu::Result (*copyToDevice)(cu::Address, const void*, size_t, cu::Stream);
  cu::Result (*copyToHost)(void*, cu::Address, size_t, cu::Stream);
  cu::Result (*copyPitched)(const cu::PitchedCopy*, cu::Stream);
};

}  // namespace braid::gpu
