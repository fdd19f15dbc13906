// The part of CUDA's driver API that the fake exports, but for the kernels.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <utility>

#include "stream.h"

namespace fakecuda {

// One half of CUDA_MEMCPY2D.
struct RectangleEnd {
  size_t x, y;
  int memoryType;
  std::byte* host;
  std::byte* device;
  void* array;
  size_t pitch;
};

struct Rectangle {
  RectangleEnd from, to;
  size_t width, height;
};

// CUstreamBatchMemOpParams, for a write.
struct ValueWrite {
  int operation;
  std::byte* device;
  uint64_t value;
  std::array<uint64_t, 3> rest;
};

namespace {

constexpr int kHostMemory = 1;
constexpr int kDeviceMemory = 2;
constexpr unsigned kExternalEvent = 1;

thread_local std::array<FakeContext*, 16> contextStack;
thread_local size_t contextDepth = 0;
thread_local int captureMode = 0;

// Where a job's ranks are threads, each has its own.
thread_local int liveBlocks = 0;
thread_local size_t bytesAllocated = 0;
thread_local size_t largestAllocation = size_t{1} << 30;

FakeContext* currentContext() { return contextDepth > 0 ? contextStack[contextDepth - 1] : nullptr; }

template <typename Body>
CuResult call(Body body) {
  FakeMachine& machine = FakeMachine::get();
  const std::lock_guard lock(machine.mutex);
  return machine.initialized ? body(machine) : kNotInitialized;
}

template <typename Body>
CuResult callInContext(Body body) {
  return call([&](FakeMachine& machine) { return currentContext() != nullptr ? body(machine) : kInvalidContext; });
}

template <typename Body>
CuResult callOnDevice(int device, Body body) {
  return call([&](FakeMachine& machine) { return device >= 0 && device < kDevices ? body(machine) : kInvalidDevice; });
}

CuResult counted(size_t& count) {
  ++count;
  return kSuccess;
}

template <typename Value>
CuResult answer(void* into, Value value) {
  *static_cast<Value*>(into) = value;
  return kSuccess;
}

CuResult allocateBlock(FakeMachine& machine, FakeMachine::Blocks& blocks, std::byte** block, size_t size) {
  constexpr size_t kPageBytes = 4096;
  if (::posix_memalign(reinterpret_cast<void**>(block), kPageBytes, size) != 0) return kOutOfMemory;
  blocks[*block] = size;
  ++liveBlocks;
  return counted(machine.counts.allocations);
}

// Like the real calls, it waits for the device.
CuResult freeBlock(FakeMachine& machine, FakeMachine::Blocks& blocks, std::byte* block) {
  machine.awaitDevice();
  if (blocks.erase(block) == 0) return kInvalidValue;
  std::free(block);
  --liveBlocks;
  return counted(machine.counts.frees);
}

// It takes any host memory, and none of the controls applies.
CuResult enqueueUnified(const HostCopy& copy, FakeStream* stream) {
  const auto run = [copy] {
    std::memcpy(copy.toDevice ? copy.device : copy.host, copy.toDevice ? copy.host : copy.device, copy.width);
  };
  issue(stream, [run](FakeStream* on) { enqueueKernel(on, run); });
  return kSuccess;
}

// Stricter than CUDA, which takes pageable memory and the default stream, but then waits for the device.
CuResult enqueue(HostCopy copy, FakeStream* stream, size_t Counts::*count) {
  return callInContext([&](FakeMachine& machine) {
    ++machine.counts.blockedCalls;
    machine.controlsChanged.wait(machine.mutex, [&] { return !machine.controls.blocked; });
    --machine.counts.blockedCalls;
    if (stream == nullptr || stream->context != currentContext()) return kInvalidHandle;
    if (copy.width == 0 || copy.height == 0) return kSuccess;
    if (copy.height == 1 && machine.isUnified(copy.device, copy.width)) return enqueueUnified(copy, stream);
    const auto failure = std::exchange(machine.controls.failure, std::nullopt);
    if (failure == Failure::kRefused || copy.width > std::min(copy.devicePitch, copy.hostPitch) ||
        machine.find(copy.device, copy.extent(copy.devicePitch)) == nullptr ||
        !machine.isPinned(copy.host, copy.extent(copy.hostPitch))) {
      return kInvalidValue;
    }
    // CUDA takes such a copy, but lets it wait for the work of the memory's own context.
    if (!currentContext()->primary && machine.find(copy.device, 1)->allocator == Allocator::kMalloc) {
      return kInvalidContext;
    }
    copy.faults = failure.has_value();
    stream->push({[&machine, copy] { return machine.perform(copy); }, false});
    return counted(machine.counts.*count);
  });
}

}  // namespace

extern "C" {

CuResult cuInit(unsigned flags) {
  const std::lock_guard lock(FakeMachine::get().mutex);
  return flags == 0 ? answer(&FakeMachine::get().initialized, true) : kInvalidValue;
}

CuResult cuGetErrorName(CuResult result, const char** name) {
  switch (result) {
    case kSuccess:
      return answer(name, "CUDA_SUCCESS");
    case kInvalidValue:
      return answer(name, "CUDA_ERROR_INVALID_VALUE");
    case kOutOfMemory:
      return answer(name, "CUDA_ERROR_OUT_OF_MEMORY");
    case kNotInitialized:
      return answer(name, "CUDA_ERROR_NOT_INITIALIZED");
    case kInvalidDevice:
      return answer(name, "CUDA_ERROR_INVALID_DEVICE");
    case kInvalidContext:
      return answer(name, "CUDA_ERROR_INVALID_CONTEXT");
    case kInvalidHandle:
      return answer(name, "CUDA_ERROR_INVALID_HANDLE");
    case kNotReady:
      return answer(name, "CUDA_ERROR_NOT_READY");
    case kIllegalAddress:
      return answer(name, "CUDA_ERROR_ILLEGAL_ADDRESS");
  }
  *name = nullptr;
  return kInvalidValue;
}

CuResult cuPointerGetAttribute(void* value, int attribute, const std::byte* device) {
  enum { kContext = 1, kMemoryType = 2, kOrdinal = 9 };
  return call([&](FakeMachine& machine) {
    const Allocation* found = machine.find(device, 1);
    if (found == nullptr) return kInvalidValue;
    if (attribute == kContext) {
      return answer(value, found->allocator == Allocator::kMalloc ? &machine.contexts.at(found->device) : nullptr);
    }
    if (attribute == kMemoryType) return answer(value, kDeviceMemory);
    return attribute == kOrdinal ? answer(value, found->device) : kInvalidValue;
  });
}

CuResult cuDeviceGetCount(int* count) {
  return call([&](FakeMachine&) { return answer(count, kDevices); });
}

// No host has such a bus.
CuResult cuDeviceGetPCIBusId(char* address, int size, int device) {
  return callOnDevice(device, [&](FakeMachine&) {
    std::snprintf(address, size, "FFFF:FF:%02X.0", device);
    return kSuccess;
  });
}

CuResult cuDeviceGet(int* device, int ordinal) {
  return callOnDevice(ordinal, [&](FakeMachine&) { return answer(device, ordinal); });
}

CuResult cuDevicePrimaryCtxRetain(FakeContext** context, int device) {
  return callOnDevice(device, [&](FakeMachine& machine) {
    *context = &machine.contexts[device];
    (*context)->device = device;
    ++(*context)->references;
    return counted(machine.counts.allocations);
  });
}

CuResult cuDevicePrimaryCtxRelease_v2(int device) {
  return callOnDevice(device, [&](FakeMachine& machine) {
    if (machine.contexts[device].references == 0) return kInvalidContext;
    --machine.contexts[device].references;
    return counted(machine.counts.frees);
  });
}

CuResult cuCtxCreate_v2(FakeContext** context, unsigned /*flags*/, int device) {
  return callOnDevice(device, [&](FakeMachine& machine) {
    ++machine.counts.contextsAskedFor;
    if (machine.controls.noContexts) return kOutOfMemory;
    *context = contextStack.at(contextDepth++) = new FakeContext{.device = device, .primary = false};
    return counted(machine.counts.allocations);
  });
}

CuResult cuCtxDestroy_v2(FakeContext* context) {
  return call([&](FakeMachine& machine) {
    if (context == nullptr || context->primary) return kInvalidContext;
    machine.awaitDevice();
    delete context;
    return counted(machine.counts.frees);
  });
}

CuResult cuCtxGetCurrent(FakeContext** context) {
  return call([&](FakeMachine&) { return answer(context, currentContext()); });
}

CuResult cuCtxGetDevice(int* device) {
  return callInContext([&](FakeMachine&) { return answer(device, currentContext()->device); });
}

CuResult cuCtxSetCurrent(FakeContext* context) {
  return call([&](FakeMachine&) {
    contextDepth = std::max<size_t>(contextDepth, 1);
    return answer(&contextStack.at(contextDepth - 1), context);
  });
}

CuResult cuCtxPushCurrent_v2(FakeContext* context) {
  return call([&](FakeMachine&) {
    return context != nullptr ? answer(&contextStack.at(contextDepth++), context) : kInvalidContext;
  });
}

CuResult cuCtxPopCurrent_v2(FakeContext** context) {
  return callInContext([&](FakeMachine&) {
    if (context != nullptr) *context = currentContext();
    --contextDepth;
    return kSuccess;
  });
}

CuResult cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, captureMode);
  return kSuccess;
}

CuResult cuStreamCreate(FakeStream** stream, unsigned /*flags*/) {
  return callInContext([&](FakeMachine& machine) {
    *stream = machine.streams.insert(std::make_shared<FakeStream>(currentContext())).first->get();
    return counted(machine.counts.allocations);
  });
}

CuResult cuStreamCreateWithPriority(FakeStream** stream, unsigned flags, int /*priority*/) {
  return cuStreamCreate(stream, flags);
}

CuResult cuStreamDestroy_v2(FakeStream* stream) {
  return call([&](FakeMachine& machine) {
    stream->close();
    machine.streams.erase(stream->shared_from_this());
    return counted(machine.counts.frees);
  });
}

CuResult cuStreamQuery(FakeStream* stream) {
  return call([&](FakeMachine&) { return stream->query(stream->end()); });
}

CuResult cuStreamSynchronize(FakeStream* stream) {
  return call([&](FakeMachine& machine) {
    require(stream->capture == nullptr, "a capture is awaited");
    ++machine.counts.synchronizations;
    machine.controlsChanged.wait(machine.mutex, [&] { return !machine.isStalled(*stream->context); });
    return stream->await(stream->end());
  });
}

CuResult cuStreamWaitEvent(FakeStream* stream, FakeEvent* event, unsigned flags) {
  return call([&](FakeMachine&) {
    if (event->capture != nullptr && stream->capture == nullptr) {
      stream->capture = event->capture;
      stream->capture->streams.push_back(stream);
    }
    require(flags == kExternalEvent || stream->capture == event->capture, "a wait leaves its capture");
    if (event->capture == nullptr) issue(stream, [event](FakeStream* on) { event->makeWait(on); });
    return kSuccess;
  });
}

CuResult cuEventCreate(FakeEvent** event, unsigned /*flags*/) {
  return callInContext([&](FakeMachine& machine) {
    *event = new FakeEvent;
    (*event)->context = currentContext();
    return counted(machine.counts.allocations);
  });
}

CuResult cuEventDestroy_v2(FakeEvent* event) {
  return call([&](FakeMachine& machine) {
    delete event;
    return counted(machine.counts.frees);
  });
}

CuResult cuEventRecordWithFlags(FakeEvent* event, FakeStream* stream, unsigned flags) {
  return call([&](FakeMachine&) {
    if (event->context != stream->context) return kInvalidHandle;
    if (flags == kExternalEvent) {
      require(stream->capture != nullptr, "an external record is outside a capture");
      require(std::getenv("FAKE_NO_EVENT_NODES") == nullptr, "this graph may hold no event node");
    }
    event->capture = flags == kExternalEvent ? nullptr : stream->capture;
    if (event->capture == nullptr) issue(stream, [event](FakeStream* on) { event->record(on); });
    return kSuccess;
  });
}

CuResult cuEventRecord(FakeEvent* event, FakeStream* stream) { return cuEventRecordWithFlags(event, stream, 0); }
int cuEventQuery(FakeEvent* event) { return event->query(); }
int cuEventSynchronize(FakeEvent* event) { return event->await(); }

CuResult cuEventElapsedTime(float* milliseconds, FakeEvent* start, FakeEvent* end) {
  return call(
      [&](FakeMachine&) { return answer(milliseconds, static_cast<float>((end->clockUs - start->clockUs) / 1e3)); });
}

CuResult cuStreamBeginCapture_v2(FakeStream* stream, int /*mode*/) {
  return call([&](FakeMachine& machine) {
    return answer(&stream->capture, new FakeGraph{++machine.captures, {stream}});
  });
}

CuResult cuStreamEndCapture(FakeStream* stream, FakeGraph** graph) {
  return call([&](FakeMachine&) {
    *graph = stream->capture;
    for (FakeStream* member : (*graph)->streams) member->capture = nullptr;
    return kSuccess;
  });
}

CuResult cuStreamGetCaptureInfo_v2(FakeStream* stream, int* status, unsigned long long* id, FakeGraph** graph,
                                   void* /*dependencies*/, void* /*count*/) {
  return call([&](FakeMachine&) {
    *graph = stream->capture;
    *status = *graph != nullptr ? 1 : 0;
    *id = *graph != nullptr ? (*graph)->id : 0;
    return kSuccess;
  });
}

CuResult cuGraphInstantiateWithFlags(FakeGraph** runnable, FakeGraph* graph, unsigned long long /*flags*/) {
  return answer(runnable, graph);
}

CuResult cuGraphLaunch(FakeGraph* graph, FakeStream* stream) {
  return call([&](FakeMachine&) {
    for (const auto& node : graph->nodes) node(stream);
    return kSuccess;
  });
}

CuResult cuGraphExecDestroy(FakeGraph* /*runnable*/) { return kSuccess; }

// Its launches must have ended.
CuResult cuGraphDestroy(FakeGraph* graph) {
  for (const auto& destructor : graph->destructors) destructor();
  delete graph;
  return kSuccess;
}

CuResult cuUserObjectCreate(std::function<void()>** object, void* data, void (*destroy)(void*), unsigned, unsigned) {
  return answer(object, new std::function<void()>([=] { destroy(data); }));
}

CuResult cuUserObjectRelease(std::function<void()>* /*object*/, unsigned /*count*/) { return kSuccess; }

CuResult cuGraphRetainUserObject(FakeGraph* graph, std::function<void()>* object, unsigned, unsigned) {
  graph->destructors.push_back(std::move(*object));
  delete object;
  return kSuccess;
}

CuResult cuMemGetInfo_v2(size_t* free, size_t* total) {
  return callInContext([&](FakeMachine& machine) {
    *total = FakeMachine::Controls().freeBytes;
    return answer(free, machine.controls.freeBytes);
  });
}

CuResult cuMemHostAlloc(std::byte** host, size_t size, unsigned /*flags*/) {
  return callInContext([&](FakeMachine& machine) {
    return machine.controls.noPinning ? kOutOfMemory : allocateBlock(machine, machine.pinned, host, size);
  });
}

CuResult cuMemFreeHost(std::byte* host) {
  return callInContext([&](FakeMachine& machine) { return freeBlock(machine, machine.pinned, host); });
}

CuResult cuMemHostRegister_v2(std::byte* host, size_t size, unsigned /*flags*/) {
  return callInContext([&](FakeMachine& machine) {
    if (machine.controls.noPinning) return kOutOfMemory;
    return machine.pinned.emplace(host, size).second ? counted(machine.counts.allocations) : kInvalidValue;
  });
}

CuResult cuMemHostUnregister(std::byte* host) {
  return callInContext([&](FakeMachine& machine) {
    return machine.pinned.erase(host) != 0 ? counted(machine.counts.frees) : kInvalidValue;
  });
}

CuResult cuStreamBatchMemOp_v2(FakeStream* stream, unsigned count, const ValueWrite* writes, unsigned /*flags*/) {
  enum { kWrite32 = 2, kWrite64 = 5, kTooMany = 256 };
  return callInContext([&](FakeMachine& machine) {
    if (stream == nullptr || stream->context != currentContext()) return kInvalidHandle;
    if (count == 0 || count >= kTooMany) return kInvalidValue;
    for (const ValueWrite& write : std::span(writes, count)) {
      const size_t size = write.operation == kWrite64 ? 8 : 4;
      if ((write.operation != kWrite32 && write.operation != kWrite64) ||
          reinterpret_cast<uintptr_t>(write.device) % size != 0 || write.rest[0] != 0) {
        return kInvalidValue;
      }
      const auto perform = [&machine, write, size] {
        std::byte* const place = machine.viewOf(write.device, size);
        if (place != nullptr) std::memcpy(place, &write.value, size);
        return place != nullptr ? kSuccess : kIllegalAddress;
      };
      stream->push({perform, false});
    }
    return kSuccess;
  });
}

CuResult cuMemAlloc_v2(std::byte** device, size_t size) {
  return callInContext([&](FakeMachine& machine) {
    if (size > largestAllocation) return kOutOfMemory;
    bytesAllocated += size;
    return allocateBlock(machine, machine.unified, device, size);
  });
}

CuResult cuMemFree_v2(std::byte* device) {
  return callInContext([&](FakeMachine& machine) { return freeBlock(machine, machine.unified, device); });
}

CuResult cuMemcpyHtoDAsync_v2(std::byte* device, std::byte* host, size_t size, FakeStream* stream) {
  return enqueue({true, device, size, host, size, size, 1}, stream, &Counts::plainCopies);
}

CuResult cuMemcpyDtoHAsync_v2(std::byte* host, std::byte* device, size_t size, FakeStream* stream) {
  return enqueue({false, device, size, host, size, size, 1}, stream, &Counts::plainCopies);
}

CuResult cuMemcpy2DAsync_v2(const Rectangle* copy, FakeStream* stream) {
  const bool toDevice = copy->to.memoryType == kDeviceMemory;
  const RectangleEnd& device = toDevice ? copy->to : copy->from;
  const RectangleEnd& host = toDevice ? copy->from : copy->to;
  if (device.memoryType != kDeviceMemory || host.memoryType != kHostMemory) return kInvalidValue;
  return enqueue({toDevice, device.device + device.y * device.pitch + device.x, device.pitch,
                  host.host + host.y * host.pitch + host.x, host.pitch, copy->width, copy->height},
                 stream, &Counts::pitchedCopies);
}

// Its copies have no order, so the last goes first.
CuResult cuMemcpyBatchAsync_v2(std::byte** to, std::byte** from, const size_t* sizes, size_t count, const int* order,
                               const size_t* first, size_t attributes, FakeStream* stream) {
  if (attributes != 1 || *order != 1 || *first != 0) return kInvalidValue;
  for (CuResult result = kSuccess; count-- > 0;) {
    result = fakecuda::view(to[count]) != nullptr ? cuMemcpyHtoDAsync_v2(to[count], from[count], sizes[count], stream)
                                                  : cuMemcpyDtoHAsync_v2(to[count], from[count], sizes[count], stream);
    if (result != kSuccess) return result;
  }
  return kSuccess;
}

// A job that also runs on real CUDA looks these up by name. They concern the calling thread: its live blocks of GPU and
// pinned memory, all the GPU bytes that it has taken, and a full GPU.
CuResult fakeAllocations(int* count) { return answer(count, liveBlocks); }
CuResult fakeBytesAllocated(size_t* bytes) { return answer(bytes, bytesAllocated); }
CuResult fakeLimitAllocations(size_t bytes) { return answer(&largestAllocation, bytes); }

}  // extern "C"

}  // namespace fakecuda
