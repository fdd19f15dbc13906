// The part of CUDA's driver API that the fake exports.
#include <cstdlib>
#include <memory>
#include <utility>

#include "machine.h"

namespace fakecuda {

using StreamHandle = std::shared_ptr<Stream>*;

struct Event {
  Context* context;
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;
};

// One half of CUDA_MEMCPY2D.
struct Side {
  size_t x, y;
  int memoryType;
  std::byte* host;
  std::byte* device;
  void* array;
  size_t pitch;
};

struct Rectangle {
  Side from, to;
  size_t width, height;
};

namespace {

constexpr int kHostMemory = 1;
constexpr int kDeviceMemory = 2;

thread_local std::array<Context*, 16> contextStack;
thread_local size_t contextDepth = 0;
thread_local int captureMode = 0;

Context* currentContext() { return contextDepth > 0 ? contextStack[contextDepth - 1] : nullptr; }

template <typename Body>
Result call(Body body) {
  Machine& machine = Machine::get();
  const std::lock_guard lock(machine.mutex);
  return machine.initialized ? body(machine) : kNotInitialized;
}

template <typename Body>
Result callInContext(Body body) {
  return call([&](Machine& machine) { return currentContext() != nullptr ? body(machine) : kInvalidContext; });
}

template <typename Body>
Result callOnDevice(int device, Body body) {
  return call([&](Machine& machine) { return device >= 0 && device < kDevices ? body(machine) : kInvalidDevice; });
}

Result counted(size_t& count) {
  ++count;
  return kSuccess;
}

template <typename Value>
Result answer(void* into, Value value) {
  *static_cast<Value*>(into) = value;
  return kSuccess;
}

// Stricter than CUDA, which takes pageable memory and the default stream, but then waits for the device.
Result enqueue(Transfer transfer, StreamHandle stream, size_t Counts::*count) {
  return callInContext([&](Machine& machine) {
    ++machine.counts.blockedCalls;
    machine.controlsChanged.wait(machine.mutex, [&] { return !machine.controls.blocked; });
    --machine.counts.blockedCalls;
    if (stream == nullptr || (*stream)->context != currentContext()) return kInvalidHandle;
    if (transfer.width == 0 || transfer.height == 0) return kSuccess;
    const auto failure = std::exchange(machine.controls.failure, std::nullopt);
    if (failure == Failure::kRefused || transfer.width > std::min(transfer.devicePitch, transfer.hostPitch) ||
        machine.find(transfer.device, transfer.extent(transfer.devicePitch)) == nullptr ||
        !machine.isPinned(transfer.host, transfer.extent(transfer.hostPitch))) {
      return kInvalidValue;
    }
    // CUDA takes such a copy, but lets it wait for the work of the memory's own context.
    if (!currentContext()->primary && machine.find(transfer.device, 1)->allocator == Allocator::kMalloc) {
      return kInvalidContext;
    }
    transfer.faults = failure.has_value();
    (*stream)->queue.push_back(transfer);
    return counted(machine.counts.*count);
  });
}

}  // namespace

extern "C" {

Result cuInit(unsigned flags) {
  const std::lock_guard lock(Machine::get().mutex);
  return flags == 0 ? answer(&Machine::get().initialized, true) : kInvalidValue;
}

Result cuGetErrorName(Result result, const char** name) {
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

Result cuPointerGetAttribute(void* value, int attribute, const std::byte* device) {
  enum { kContext = 1, kMemoryType = 2, kOrdinal = 9 };
  return call([&](Machine& machine) {
    const Allocation* found = machine.find(device, 1);
    if (found == nullptr) return kInvalidValue;
    if (attribute == kContext) {
      return answer(value, found->allocator == Allocator::kMalloc ? &machine.contexts.at(found->device) : nullptr);
    }
    if (attribute == kMemoryType) return answer(value, kDeviceMemory);
    return attribute == kOrdinal ? answer(value, found->device) : kInvalidValue;
  });
}

Result cuDeviceGet(int* device, int ordinal) {
  return callOnDevice(ordinal, [&](Machine&) { return answer(device, ordinal); });
}

Result cuDevicePrimaryCtxRetain(Context** context, int device) {
  return callOnDevice(device, [&](Machine& machine) {
    *context = &machine.contexts[device];
    ++(*context)->references;
    return counted(machine.counts.allocations);
  });
}

Result cuDevicePrimaryCtxRelease_v2(int device) {
  return callOnDevice(device, [&](Machine& machine) {
    if (machine.contexts[device].references == 0) return kInvalidContext;
    --machine.contexts[device].references;
    return counted(machine.counts.frees);
  });
}

Result cuCtxCreate_v2(Context** context, unsigned /*flags*/, int device) {
  return callOnDevice(device, [&](Machine& machine) {
    ++machine.counts.contextsAskedFor;
    if (machine.controls.noContexts) return kOutOfMemory;
    *context = contextStack.at(contextDepth++) = new Context{.primary = false};
    return counted(machine.counts.allocations);
  });
}

Result cuCtxDestroy_v2(Context* context) {
  return call([&](Machine& machine) {
    if (context == nullptr || context->primary) return kInvalidContext;
    machine.awaitDevice();
    delete context;
    return counted(machine.counts.frees);
  });
}

Result cuCtxGetCurrent(Context** context) {
  return call([&](Machine&) { return answer(context, currentContext()); });
}

Result cuCtxPushCurrent_v2(Context* context) {
  return call([&](Machine&) {
    return context != nullptr ? answer(&contextStack.at(contextDepth++), context) : kInvalidContext;
  });
}

Result cuCtxPopCurrent_v2(Context** context) {
  return callInContext([&](Machine&) {
    if (context != nullptr) *context = currentContext();
    --contextDepth;
    return kSuccess;
  });
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, captureMode);
  return kSuccess;
}

Result cuStreamCreate(StreamHandle* stream, unsigned /*flags*/) {
  return callInContext([&](Machine& machine) {
    *stream = new std::shared_ptr<Stream>(std::make_shared<Stream>(Stream{currentContext()}));
    return counted(machine.counts.allocations);
  });
}

Result cuStreamDestroy_v2(StreamHandle stream) {
  return call([&](Machine& machine) {
    machine.advance(**stream, (*stream)->end());
    delete stream;
    return counted(machine.counts.frees);
  });
}

Result cuStreamQuery(StreamHandle stream) {
  return call([&](Machine& machine) { return machine.advance(**stream, (*stream)->end()); });
}

Result cuStreamSynchronize(StreamHandle stream) {
  return call([&](Machine& machine) {
    ++machine.counts.synchronizations;
    machine.controlsChanged.wait(machine.mutex, [&] { return !machine.isStalled(*(*stream)->context); });
    return machine.advance(**stream, (*stream)->end());
  });
}

Result cuEventCreate(Event** event, unsigned /*flags*/) {
  return callInContext([&](Machine& machine) {
    *event = new Event{currentContext()};
    return counted(machine.counts.allocations);
  });
}

Result cuEventDestroy_v2(Event* event) {
  return call([&](Machine& machine) {
    delete event;
    return counted(machine.counts.frees);
  });
}

Result cuEventRecord(Event* event, StreamHandle stream) {
  return call([&](Machine&) {
    if (event->context != (*stream)->context) return kInvalidHandle;
    return answer(event, Event{event->context, *stream, (*stream)->end()});
  });
}

Result cuEventQuery(Event* event) {
  return call(
      [&](Machine& machine) { return event->stream ? machine.advance(*event->stream, event->position) : kSuccess; });
}

Result cuMemHostAlloc(std::byte** host, size_t size, unsigned /*flags*/) {
  return callInContext([&](Machine& machine) {
    if (machine.controls.noPinning) return kOutOfMemory;
    *host = new std::byte[size];
    machine.pinned[*host] = size;
    return counted(machine.counts.allocations);
  });
}

// Like the real one, it waits for the device.
Result cuMemFreeHost(std::byte* host) {
  return callInContext([&](Machine& machine) {
    machine.awaitDevice();
    if (machine.pinned.erase(host) == 0) return kInvalidValue;
    delete[] host;
    return counted(machine.counts.frees);
  });
}

Result cuMemcpyHtoDAsync_v2(std::byte* device, std::byte* host, size_t size, StreamHandle stream) {
  return enqueue({true, device, size, host, size, size, 1}, stream, &Counts::plainCopies);
}

Result cuMemcpyDtoHAsync_v2(std::byte* host, std::byte* device, size_t size, StreamHandle stream) {
  return enqueue({false, device, size, host, size, size, 1}, stream, &Counts::plainCopies);
}

Result cuMemcpy2DAsync_v2(const Rectangle* copy, StreamHandle stream) {
  const bool toDevice = copy->to.memoryType == kDeviceMemory;
  const Side& device = toDevice ? copy->to : copy->from;
  const Side& host = toDevice ? copy->from : copy->to;
  if (device.memoryType != kDeviceMemory || host.memoryType != kHostMemory) return kInvalidValue;
  return enqueue({toDevice, device.device + device.y * device.pitch + device.x, device.pitch,
                  host.host + host.y * host.pitch + host.x, host.pitch, copy->width, copy->height},
                 stream, &Counts::pitchedCopies);
}

}  // extern "C"

}  // namespace fakecuda
