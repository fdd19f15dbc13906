#include "cli/measure/gpu.h"

#include <thread>

namespace braid::measure {

namespace cu = gpu::cu;

RankGpu::RankGpu(int placeOnHost, uint64_t bufferBytes)
    : cuda_("libcuda.so.1", "this command needs a GPU and its driver, unlike braid bench"), bufferBytes_(bufferBytes) {
  int count = 0;
  int device = 0;
  cu::Context context = nullptr;
  call("cuInit", 0U);
  call("cuDeviceGetCount", &count);
  if (count == 0) throw Error(Fault::kUsage, "no GPU is visible; check CUDA_VISIBLE_DEVICES");
  call("cuDeviceGet", &device, placeOnHost % count);
  call("cuDevicePrimaryCtxRetain", &context, device);
  call("cuCtxSetCurrent", context);
  call("cuStreamCreate", &stream_, cu::kStreamNonBlocking);
  for (cu::Event* event : {&start_, &end_}) call("cuEventCreate", event, 0U);
  for (cu::Address* buffer : {&input_, &output_}) call("cuMemAlloc_v2", buffer, size_t{bufferBytes});
}

void RankGpu::writeInput(std::span<const uint32_t> words) const {
  call("cuMemcpyHtoDAsync_v2", input_, static_cast<const void*>(words.data()), words.size_bytes(), stream_);
  call("cuStreamSynchronize", stream_);
}

void RankGpu::readOutput(std::span<uint32_t> words) const {
  call("cuMemcpyDtoHAsync_v2", static_cast<void*>(words.data()), output_, words.size_bytes(), stream_);
  call("cuStreamSynchronize", stream_);
}

std::chrono::nanoseconds RankGpu::time(const std::function<void()>& enqueue, const std::function<void()>& meanwhile) {
  call("cuEventRecord", start_, stream_);
  enqueue();
  call("cuEventRecord", end_, stream_);
  // It spins as a job's own thread would, which matters where cores are few.
  auto* const query = cuda_.find<cu::Result(cu::Event)>("cuEventQuery");
  cu::Result state = cu::kSuccess;
  while ((state = query(end_)) == cu::kNotReady) {
    meanwhile();
    std::this_thread::yield();
  }
  check(state, "cuEventQuery");
  float milliseconds = 0;
  call("cuEventElapsedTime", &milliseconds, start_, end_);
  return std::chrono::round<std::chrono::nanoseconds>(std::chrono::duration<double, std::milli>(milliseconds));
}

void RankGpu::check(cu::Result result, const char* name) const {
  if (result == cu::kSuccess) return;
  const char* error = nullptr;
  cuda_.find<cu::Result(cu::Result, const char**)>("cuGetErrorName")(result, &error);
  throw Error(Fault::kSystem, "{} failed with {}; check that the GPU is free and has room for twice -e", name,
              error != nullptr ? error : "an unknown error");
}

}  // namespace braid::measure
