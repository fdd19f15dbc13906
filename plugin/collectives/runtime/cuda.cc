#include "collectives/runtime/cuda.h"

#include <memory>

namespace braid::collective {
namespace {

Cuda attachCuda() {
  const gpu::LoadedDriver library("libcuda.so.1");
  Cuda cuda{gpu::Driver::attach("libcuda.so.1")};
  library.bind(cuda.contextGpu, "cuCtxGetDevice");
  library.bind(cuda.pciAddressOf, "cuDeviceGetPCIBusId");
  library.bind(cuda.eventRecordWithFlags, "cuEventRecordWithFlags");
  library.bind(cuda.allocate, "cuMemAlloc_v2");
  library.bind(cuda.free, "cuMemFree_v2");
  library.bind(cuda.streamCreateWithPriority, "cuStreamCreateWithPriority");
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

int Cuda::currentGpu() const {
  int gpu = 0;
  contextGpu(&gpu);  // with no context, CUDA's runtime takes the first too
  return gpu;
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

void Cuda::whenGraphIsGone(const Capture& capture, std::function<void()> action) const {
  using Callback = std::function<void()>;
  const auto run = [](void* held) { (*std::unique_ptr<Callback>(static_cast<Callback*>(held)))(); };
  auto* const held = new Callback(std::move(action));
  cu::UserObject object = nullptr;
  cu::Result result = userObjectCreate(&object, held, run, 1, cu::kDestructorWithoutSync);
  if (result != cu::kSuccess) {
    delete held;
  } else {
    result = graphRetainUserObject(capture.graph, object, 1, cu::kMoveReference);
    if (result != cu::kSuccess) userObjectRelease(object, 1);
  }
  check(result, "tie memory to the graph");
}

// It is looked up late, since drivers before 11.7 lack it.
int Cuda::exportDmaBuf(cu::Address start, size_t bytes) const {
  constexpr int kDmaBuf = 1;
  cu::Result (*handleForRange)(void*, cu::Address, size_t, int, unsigned long long) = nullptr;
  gpu::LoadedDriver("libcuda.so.1").bind(handleForRange, "cuMemGetHandleForAddressRange");
  int descriptor = -1;
  check(handleForRange(&descriptor, start, bytes, kDmaBuf, 0), "export GPU memory as a DMA-BUF");
  return descriptor;
}

OwnStream::OwnStream(const Cuda& cuda) : cuda_(cuda) {
  constexpr int kHighest = -100;  // CUDA takes the nearest that there is
  cuda.check(cuda.streamCreateWithPriority(&stream_, cu::kStreamNonBlocking, kHighest), "create a stream");
}

void OwnStream::upload(std::byte* to, std::span<const std::byte> from) const {
  cuda_.check(cuda_.copyToDevice(cu::addressOf(to), from.data(), from.size(), stream_), "copy to the GPU");
  await("copy to the GPU");
}

PrimaryContext::PrimaryContext(const Cuda& cuda, int ordinal) : cuda_(cuda) {
  cuda.check(cuda.deviceGet(&device_, ordinal), "find the GPU");
  cuda.check(cuda.primaryRetain(&context_, device_), "take the GPU's context");
}

}  // namespace braid::collective
