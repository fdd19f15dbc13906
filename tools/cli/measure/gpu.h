// One rank's GPU, through the driver API, so that the build needs no CUDA.
#pragma once

#include <dlfcn.h>

#include <chrono>
#include <functional>
#include <span>
#include <string>

#include "common/cuda/driver.h"
#include "common/error.h"

namespace braid::measure {

// A library that stays loaded, as CUDA and NCCL expect.
class SharedLibrary {
 public:
  SharedLibrary(std::string file, std::string_view fix)
      : file_(std::move(file)), handle_(::dlopen(file_.c_str(), RTLD_NOW)) {
    if (handle_ == nullptr) throw Error(Fault::kUsage, "cannot load {}; {}", ::dlerror(), fix);
  }

  template <typename Signature>
  Signature* find(const char* name) const {
    void* const function = ::dlsym(handle_, name);
    if (function == nullptr) throw Error(Fault::kUsage, "{} has no {}; use a newer one", file_, name);
    return reinterpret_cast<Signature*>(function);
  }

  const std::string& file() const { return file_; }

 private:
  std::string file_;
  void* handle_;
};

// It lives as long as its process, whose end frees what it holds.
class RankGpu {
 public:
  // The ranks of a host take its visible GPUs in turn.
  RankGpu(int placeOnHost, uint64_t bufferBytes);

  void* input() const { return reinterpret_cast<void*>(input_); }
  void* output() const { return reinterpret_cast<void*>(output_); }
  uint64_t bufferBytes() const { return bufferBytes_; }
  gpu::cu::Stream stream() const { return stream_; }

  // Both wait for the stream.
  void writeInput(std::span<const uint32_t> words) const;
  void readOutput(std::span<uint32_t> words) const;

  // How long the GPU takes for what `enqueue` puts on the stream. `meanwhile` may throw to end the wait.
  std::chrono::nanoseconds time(const std::function<void()>& enqueue, const std::function<void()>& meanwhile);

 private:
  // The arguments must have exactly the types of the function's parameters.
  template <typename... Arguments>
  void call(const char* name, Arguments... arguments) const {
    check(cuda_.find<gpu::cu::Result(Arguments...)>(name)(arguments...), name);
  }
  void check(gpu::cu::Result result, const char* name) const;

  SharedLibrary cuda_;
  uint64_t bufferBytes_;
  gpu::cu::Address input_ = 0;
  gpu::cu::Address output_ = 0;
  gpu::cu::Stream stream_ = nullptr;
  gpu::cu::Event start_ = nullptr;
  gpu::cu::Event end_ = nullptr;
};

}  // namespace braid::measure
