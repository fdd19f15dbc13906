#include "net/staging/pipe.h"

#include "common/cuda/context.h"
#include "common/error.h"
#include "net/staging/upload.h"

namespace braid::gpu {

Owner Owner::of(const Driver& driver, const std::byte* device) {
  Owner owner{};
  const cu::Result result =
      driver.pointerGetAttribute(&owner.ordinal, cu::kPointerDeviceOrdinal, cu::addressOf(device));
  if (result != cu::kSuccess) {
    throw Error(Fault::kUsage, "CUDA does not know the memory at {} ({}); register it as GPU memory only if it is",
                fmt::ptr(device), driver.nameOf(result));
  }
  if (driver.pointerGetAttribute(static_cast<void*>(&owner.context), cu::kPointerContext, cu::addressOf(device)) !=
      cu::kSuccess) {
    owner.context = nullptr;
  }
  return owner;
}

template <typename Handle>
Pipe::Held<Handle> Pipe::hold(Handle handle, cu::Result (*destroy)(Handle)) {
  return {handle, [this, destroy](Handle held) {
            const InContext current(driver_, context_);
            destroy(held);
          }};
}

Pipe::Pipe(const Driver& driver, Owner owner) : driver_(driver), context_(owner.context) {
  if (context_ == nullptr) {
    int device = 0;
    driver_.check(driver_.deviceGet(&device, owner.ordinal), "find the GPU");
    driver_.check(driver_.primaryRetain(&context_, device), "use the GPU's primary context");
    primary_ = {context_, [this, device](cu::Context) { driver_.primaryRelease(device); }};
  }
  const InContext current(driver_, context_);

  cu::Stream stream = nullptr;
  driver_.check(driver_.streamCreate(&stream, cu::kStreamNonBlocking), "create a CUDA stream");
  stream_ = hold(stream, driver_.streamDestroy);

  for (auto& held : marks_) {
    cu::Event event = nullptr;
    driver_.check(driver_.eventCreate(&event, cu::kEventWithoutTiming), "create a CUDA event");
    held = hold(event, driver_.eventDestroy);
  }

  // Last, so that a failure never has to free it, which waits for the device.
  void* pinned = nullptr;
  driver_.check(driver_.hostAlloc(&pinned, kChunks * kChunkBytes, 0), "pin host memory for staging");
  pinned_ = hold(pinned, driver_.hostFree);
}

size_t Pipe::freeBytes() const {
  const InContext current(driver_, context_);
  size_t free = 0;
  size_t total = 0;
  driver_.check(driver_.memoryInfo(&free, &total), "ask for the free GPU memory");
  return free;
}

void Pipe::download(size_t index, const std::byte* device, size_t size) {
  const InContext current(driver_, context_);
  driver_.check(failure_, "copy from the GPU");
  driver_.check(driver_.copyToHost(chunk(index), cu::addressOf(device), size, stream_.get()), "copy from the GPU");
}

void Pipe::upload(size_t index, std::byte* device, size_t size, std::span<const Stripe> first) {
  const InContext current(driver_, context_);
  driver_.check(failure_, "copy to the GPU");
  for (const Stripe& stripe : first) uploadStripe(chunk(index), device, size, stripe);
  // Storing the data again does no harm, and is faster than picking the flags out.
  driver_.check(uploadByCopyEngine(driver_, stream_.get(), device, {chunk(index), size}), "copy to the GPU");
}

void Pipe::uploadStripe(const std::byte* host, std::byte* device, size_t size, Stripe stripe) {
  // A row that is cut short has no flag behind it, so the plain copy can bring it.
  if (size < stripe.offset + stripe.width) return;
  const cu::PitchedCopy copy{
      .source = {.memoryType = cu::kMemoryHost, .host = host + stripe.offset, .pitch = stripe.pitch},
      .target = {.memoryType = cu::kMemoryDevice,
                 .device = cu::addressOf(device + stripe.offset),
                 .pitch = stripe.pitch},
      .widthBytes = stripe.width,
      .height = (size - stripe.offset - stripe.width) / stripe.pitch + 1};
  driver_.check(driver_.copyPitched(&copy, stream_.get()), "copy to the GPU");
}

void Pipe::mark(size_t index) {
  const InContext current(driver_, context_);
  if (failure_ == cu::kSuccess) failure_ = driver_.eventRecord(marks_[index].get(), stream_.get());
}

bool Pipe::reached(size_t index) {
  if (failure_ == cu::kSuccess) {
    const InContext current(driver_, context_);
    const cu::Result result = driver_.eventQuery(marks_[index].get());
    if (result == cu::kNotReady) return false;
    failure_ = result;
  }
  driver_.check(failure_, "finish a copy between the GPU and the host");
  return true;
}

}  // namespace braid::gpu
