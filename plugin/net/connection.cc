#include "net/connection.h"

#include <algorithm>

namespace braid {
namespace {

constexpr auto kPeerCheckPeriod = std::chrono::milliseconds(200);

// The peer's last slices and acknowledgements take other ways than the news of its leaving.
constexpr auto kPeerGrace = std::chrono::seconds(1);

}  // namespace

Memory* Connection::registerMemory(const MemoryRange& range) {
  std::unique_ptr<Memory> memory;
  try {
    memory = lanes().registerMemory(range);
  } catch (const Error& error) {
    throw error.within(title_);
  }
  const std::lock_guard lock(mutex_);
  return memories_.emplace_back(std::move(memory)).get();
}

void Connection::deregisterMemory(Memory* memory) {
  std::unique_ptr<Memory> released;  // after the lock, since that is slow
  const std::lock_guard lock(mutex_);
  const auto found =
      std::find_if(memories_.begin(), memories_.end(), [&](const auto& held) { return held.get() == memory; });
  if (found == memories_.end()) throw Error(Fault::kUsage, "{}: this memory is not registered with it", title_);
  if (!failure_ && uses(*memory)) fail(Error(Fault::kUsage, "aborted: memory was deregistered while in use"));
  released = std::move(*found);
  memories_.erase(found);
}

bool Connection::test(Request& request, int* sizes) {
  const std::lock_guard lock(mutex_);
  noteCall();
  if (!request.done && !failure_) {
    try {
      advance();
      if (!request.done) throwIfPeerLeft();
    } catch (const std::exception& caught) {
      fail(caught);
    }
  }
  if (!request.done) {
    throwIfFailed();
    return false;
  }
  retire(request, sizes);
  return true;
}

void Connection::tick(Time now) {
  if (!watched_.load(std::memory_order_relaxed)) return;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  const bool neglected = !std::exchange(called_, false);
  if (!failure_) {
    try {
      if (neglected) advance();
      tend(neglected);
      watchPeer(now);
    } catch (const std::exception& caught) {
      fail(caught);
    }
  }
  if (failure_ || (neglected && !busy())) watched_.store(false, std::memory_order_relaxed);
}

void Connection::drain() {
  // A signal handler may call exit() on a thread that is inside a data call.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock && !failure_) lanes().drain();
}

void Connection::watchPeer(Time now) {
  if (now < nextPeerCheck_) return;
  const bool hungUpBefore = std::exchange(peerHungUp_, lanes().peerLeft());
  peerLeft_ = hungUpBefore && peerHungUp_;
  nextPeerCheck_ = now + (peerHungUp_ ? Duration(kPeerGrace) : Duration(kPeerCheckPeriod));
}

void Connection::throwIfPeerLeft() const {
  if (peerLeft_)
    throw Error(Fault::kRemote, "the peer closed or exited with requests unmet; see its log for the cause");
}

void Connection::throwOversized(size_t size, int tag, size_t capacity) {
  throw Error(Fault::kUsage,
              "a message of {} bytes (tag {}) met a buffer of {}; check that all ranks make the same calls, with the "
              "same sizes and NCCL settings",
              size, tag, capacity);
}

void Connection::fail(const std::exception& cause) {
  lanes().halt();
  onHalt();
  failure_ = Error::from(cause).within(title_);
}

}  // namespace braid
