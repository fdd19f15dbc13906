// The state of the fake GPUs, which the driver's calls and the test's controls share.
#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <random>

#include "fakecuda.h"

namespace fakecuda {

enum Result {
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

struct Context {
  int references = 0;
  bool primary = true;
};

struct Allocation {
  size_t size;
  std::byte* view;
  int device;
  Allocator allocator;
};

struct Transfer {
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

struct Stream {
  Context* context;
  std::deque<Transfer> queue;
  uint64_t done = 0;
  Result error = kSuccess;

  uint64_t end() const { return done + queue.size(); }
};

struct Machine {
  static Machine& get();

  // The allocation that holds the whole range, if one does.
  const Allocation* find(const std::byte* device, size_t size, size_t* offset = nullptr) const;
  std::byte* viewOf(const std::byte* device, size_t size) const;
  bool isPinned(const std::byte* host, size_t size) const;

  bool isStalled(const Context& context) const {
    return controls.stalled || (controls.programStalled && context.primary);
  }
  // Until the work of every context has ended. The caller holds the mutex once.
  void awaitDevice();

  // Does the stream's first `count` copies.
  Result advance(Stream& stream, uint64_t count);

  std::recursive_mutex mutex;
  std::condition_variable_any controlsChanged;
  bool initialized = false;
  std::array<Context, kDevices> contexts;
  std::map<const std::byte*, Allocation> memory;
  std::map<const std::byte*, size_t> pinned;
  Counts counts{};

  struct Controls {
    bool shuffled = false;
    bool stalled = false;
    bool programStalled = false;
    bool blocked = false;
    bool noContexts = false;
    bool noPinning = false;
    std::optional<Failure> failure;
    std::function<void(const std::byte*, size_t)> watcher;
  } controls;

 private:
  Result perform(const Transfer& transfer);
  void storeShuffled(const Transfer& transfer, std::byte* target);

  std::minstd_rand random_;
};

}  // namespace fakecuda
