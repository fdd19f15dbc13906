// The state of the fake GPUs, which the driver's calls and the test's controls share.
#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <set>

#include "fakecuda.h"
#include "fakecuda_streams.h"

namespace fakecuda {

enum CuResult {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kInvalidHandle = 400,
  kNotReady = 600,
  kIllegalAddress = 700,
};

struct FakeContext {
  int device = 0;
  int references = 0;
  bool primary = true;
};

struct Allocation {
  size_t size;
  std::byte* view;
  int device;
  Allocator allocator;
};

// Between pinned memory and memory from `allocate`, in either direction.
struct HostCopy {
  bool toDevice;
  std::byte* device;
  size_t devicePitch;
  std::byte* host;
  size_t hostPitch;
  size_t width;
  size_t height;
  bool faults;

  size_t extent(size_t pitch) const { return (height - 1) * pitch + width; }
};

struct FakeMachine {
  using Blocks = std::map<const std::byte*, size_t>;

  static FakeMachine& get();

  // The allocation that holds the whole range, if one does.
  const Allocation* find(const std::byte* device, size_t size, size_t* offset = nullptr) const;
  std::byte* viewOf(const std::byte* device, size_t size) const;
  bool isPinned(const std::byte* host, size_t size) const { return holds(pinned, host, size); }
  bool isUnified(const std::byte* device, size_t size) const { return holds(unified, device, size); }

  bool isStalled(const FakeContext& context) const {
    return controls.stalled || (controls.programStalled && context.primary);
  }
  // Until the work of every context has ended. The caller holds the mutex once.
  void awaitDevice();

  CuResult perform(const HostCopy& copy);

  std::recursive_mutex mutex;
  std::condition_variable_any controlsChanged;
  bool initialized = false;
  std::array<FakeContext, kDevices> contexts;
  std::map<const std::byte*, Allocation> memory;
  Blocks pinned;
  Blocks unified;  // The CPU can touch what cuMemAlloc gives, since the kernels here run on it.
  std::set<std::shared_ptr<FakeStream>> streams;
  unsigned long long captures = 0;
  double clockUs = 0;
  Counts counts{};

  struct Controls {
    bool shuffled = false;
    bool stalled = false;
    bool programStalled = false;
    bool blocked = false;
    bool noContexts = false;
    size_t freeBytes = size_t{64} << 30;
    bool noPinning = false;
    std::optional<Failure> failure;
    std::function<void(const std::byte*, size_t)> watcher;
  } controls;

 private:
  static bool holds(const Blocks& blocks, const std::byte* start, size_t size);
  void storeShuffled(const HostCopy& copy, std::byte* target);

  std::minstd_rand random_;
};

}  // namespace fakecuda
