#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "fakecuda.h"
#include "machine.h"

namespace fakecuda {
namespace {

std::byte* mapPages(size_t size, int protection) {
  void* pages = ::mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return static_cast<std::byte*>(pages);
}

std::byte* checkedView(const std::byte* device, size_t size) {
  std::byte* bytes = FakeMachine::get().viewOf(device, size);
  if (bytes != nullptr || size == 0) return bytes;
  std::fprintf(stderr, "fakecuda: %zu bytes at %p are not device memory\n", size, static_cast<const void*>(device));
  std::abort();
}

template <typename Value>
void setControl(Value FakeMachine::Controls::*control, Value value) {
  FakeMachine& machine = FakeMachine::get();
  const std::lock_guard lock(machine.mutex);
  machine.controls.*control = std::move(value);
  machine.controlsChanged.notify_all();
}

}  // namespace

std::byte* allocate(size_t size, int device, Allocator allocator) {
  size = std::max<size_t>(size, 1);
  std::byte* address = mapPages(size, PROT_NONE);
  FakeMachine& machine = FakeMachine::get();
  const std::lock_guard lock(machine.mutex);
  machine.initialized = true;
  machine.memory[address] = {size, mapPages(size, PROT_READ | PROT_WRITE), device, allocator};
  return address;
}

void release(std::byte* device) {
  FakeMachine& machine = FakeMachine::get();
  const std::lock_guard lock(machine.mutex);
  const Allocation allocation = machine.memory.at(device);
  machine.memory.erase(device);
  ::munmap(allocation.view, allocation.size);
  ::munmap(device, allocation.size);
}

void read(const std::byte* device, std::span<std::byte> into) {
  const std::lock_guard lock(FakeMachine::get().mutex);
  std::copy_n(checkedView(device, into.size()), into.size(), into.data());
}

void write(std::byte* device, std::span<const std::byte> from) {
  const std::lock_guard lock(FakeMachine::get().mutex);
  std::copy_n(from.data(), from.size(), checkedView(device, from.size()));
}

std::byte* view(const std::byte* device) {
  const std::lock_guard lock(FakeMachine::get().mutex);
  return FakeMachine::get().viewOf(device, 1);
}

void shuffleStores(bool on) { setControl(&FakeMachine::Controls::shuffled, on); }
void stallStreams(bool on) { setControl(&FakeMachine::Controls::stalled, on); }
void stallProgram(bool on) { setControl(&FakeMachine::Controls::programStalled, on); }
void setFreeBytes(size_t bytes) { setControl(&FakeMachine::Controls::freeBytes, bytes); }
void refuseContexts(bool on) { setControl(&FakeMachine::Controls::noContexts, on); }
void refusePinning(bool on) { setControl(&FakeMachine::Controls::noPinning, on); }
void blockCalls(bool on) { setControl(&FakeMachine::Controls::blocked, on); }
void failNextCopy(Failure how) { setControl(&FakeMachine::Controls::failure, std::optional(how)); }

void watchStores(std::function<void(const std::byte*, size_t)> watcher) {
  setControl(&FakeMachine::Controls::watcher, std::move(watcher));
}

Counts counts() {
  const std::lock_guard lock(FakeMachine::get().mutex);
  return FakeMachine::get().counts;
}

void reset() {
  FakeMachine& machine = FakeMachine::get();
  const std::lock_guard lock(machine.mutex);
  machine.controls = {};
  machine.controlsChanged.notify_all();
}

}  // namespace fakecuda
