#include "collective/cuda.h"

namespace braid::collective {
namespace {

Cuda attachCuda() {
  const gpu::LoadedDriver library("libcuda.so.1");
  Cuda cuda{gpu::Driver::attach("libcuda.so.1")};
  library.bind(cuda.allocate, "cuMemAlloc_v2");
  library.bind(cuda.free, "cuMemFree_v2");
  library.bind(cuda.streamSynchronize, "cuStreamSynchronize");
  library.bind(cuda.streamWaitEvent, "cuStreamWaitEvent");
  library.bind(cuda.eventSynchronize, "cuEventSynchronize");
  library.bind(cuda.captureInfo, "cuStreamGetCaptureInfo_v2");
  library.bind(cuda.userObjectCreate, "cuUserObjectCreate");
  library.bind(cuda.userObjectRelease, "cuUserObjectRelease");
  library.bind(cuda.graphRetainUserObject, "cuGraphRetainUserObject");
  library.bind(cuda.moduleLoad, "cuModuleLoadData");
  library.bind(cuda.moduleUnload, "cuModuleUnload");
  library.bind(cuda.moduleGetFunction, "cuModuleGetFunction");
  library.bind(cuda.launch, "cuLaunchKernel");
  return cuda;
}

}  // namespace

const Cuda& Cuda::get() {
  static const Cuda kCuda = attachCuda();
  return kCuda;
}

Capture Cuda::captureOf(cu::Stream stream) const {
  constexpr int kNone = 0;
  constexpr int kActive = 1;
  constexpr cu::Result kInvalidated = 901;
  Capture capture;
  int status = kNone;
  check(captureInfo(stream, &status, &capture.id, &capture.graph, nullptr, nullptr), "look at the stream");
  if (status != kNone && status != kActive) check(kInvalidated, "add to the graph");
  return status == kActive ? capture : Capture{};
}

PrimaryContext::PrimaryContext(const Cuda& cuda, int ordinal) : cuda_(cuda) {
  cuda.check(cuda.deviceGet(&device_, ordinal), "find the GPU");
  cuda.check(cuda.primaryRetain(&context_, device_), "take the GPU's context");
}

}  // namespace braid::collective
