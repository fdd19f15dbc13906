// A test's controls over the fake libcuda. Link the target `fakecuda`, which also loads it as libcuda.so.1.
// Any thread may call them. A stream of copies has no thread: its work is done when someone asks how far it is.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

namespace fakecuda {

constexpr int kDevices = 8;

enum class Allocator {
  kMemCreate,  // as NCCL allocates: the memory has a device, but no context
  kMalloc,
};

// Zeroed pages, which fault if the CPU touches them.
std::byte* allocate(size_t size, int device = 0, Allocator allocator = Allocator::kMemCreate);
// A copy that is still queued for this memory will fail.
void release(std::byte* device);

// These take turns with the copies. They abort outside device memory.
void read(const std::byte* device, std::span<std::byte> into);
void write(std::byte* device, std::span<const std::byte> from);

// The same bytes where the CPU can touch them, as a kernel or a NIC would. Null if this is not device memory.
std::byte* view(const std::byte* device);

// Copies are a plain memcpy until this makes those to the device store their 4-byte words in a random order.
void shuffleStores(bool on);
// Called after each store to the device, on the copying thread; it may use read and view. Implies shuffling.
void watchStores(std::function<void(const std::byte* device, size_t size)> watcher);

// Copies are accepted but not done, as behind a kernel that never ends.
void stallStreams(bool on);
// The same, but only in the primary contexts, where the program's kernels are.
void stallProgram(bool on);
// The calls that queue a copy do not return.
void blockCalls(bool on);

enum class Failure {
  kRefused,  // the call returns an error
  kFaulted,  // the copy is accepted, and its stream reports errors from then on
};
void failNextCopy(Failure how);

// What each device says is free. It limits nothing.
void setFreeBytes(size_t bytes);
// Creating a context, or pinning host memory, runs out of memory.
void refuseContexts(bool on);
void refusePinning(bool on);

struct Counts {
  size_t allocations;  // of pinned memory, streams, events, contexts and references to them
  size_t frees;        // of the same
  size_t contextsAskedFor;
  size_t synchronizations;
  size_t plainCopies;
  size_t pitchedCopies;
  size_t blockedCalls;  // right now
};
Counts counts();

// Turns all of the controls off. Memory and counts stay.
void reset();

}  // namespace fakecuda
