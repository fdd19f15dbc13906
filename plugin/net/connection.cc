#include "net/connection.h"

#include <algorithm>

#include "net/telemetry/self.h"

namespace braid {
namespace {

using namespace std::chrono_literals;

constexpr Duration kDrainTime = 1s;
constexpr Duration kTickWhileDraining = 10ms;

// A caller that was declined, and has not asked again for so long, no longer waits.
constexpr Duration kInterestLasts = 1s;

}  // namespace

// Staging is prepared now, because nothing may be allocated while NCCL's kernel spins.
Memory* Connection::registerMemory(const MemoryRange& range) {
  MemoryRange mirrored = range;
  std::string whyNoMirror = "BRAID_FAILOVER is off";
  std::unique_ptr<Memory> memory;
  try {
    try {
      if (range.onGpu && range.size != 0 && (needsMirrors_ || surroundings_.faults.failover))
        mirrored.mirror = surroundings_.staging.mirror({range.data, range.size});
    } catch (const Error& error) {
      whyNoMirror = error.what();
      if (needsMirrors_) {
        throw Error(Fault::kUsage,
                    "it runs over TCP, which cannot reach this GPU memory ({}); give both hosts a working RDMA route, "
                    "or set BRAID_GPUDIRECT=off on this one",
                    whyNoMirror);
      }
    }
    memory = mainLanes().registerMemory(mirrored);
  } catch (const Error& error) {
    throw error.within(title_);
  }
  if (range.onGpu && !mirrored.mirror) memory->whyNoMirror = std::move(whyNoMirror);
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
  if (!request.done) {
    throwIfFailed();
    try {
      if (mailbox_->isRaised()) attend();
      advance();
      if (peerHasLeft_ && !request.done && waitsForPeer(request)) warden().throwIfPeerLeft();
    } catch (const std::exception& caught) {
      fail(caught);
      if (!request.done) throwFailure();
    }
    if (!request.done) return false;
  }
  progressed_ = true;
  if (request.mark.watched) [[unlikely]]
    recorder_.onReported(request.mark);
  retire(request, sizes);
  return true;
}

// A caller that spins holds the lock nearly always, so it may have to do the tick itself.
void Connection::tick(Time now) {
  if (!mailbox_->takeWake()) return;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) {
    tickIsDue_ = true;
    return mailbox_->raise();
  }
  try {
    if (!failure_) runTick(now);
  } catch (const std::exception& caught) {
    fail(caught);
  }
}

void Connection::attend() {
  const Time now = surroundings_.clock.now();
  if (tickIsDue_) return runTick(now);
  warden().react(now, needsPeer(now));
  advance();
}

void Connection::runTick(Time now) {
  tickIsDue_ = false;
  tickedAt_ = now;
  const bool neglected = !std::exchange(called_, false);
  const bool progressed = std::exchange(progressed_, false);
  if (!neglected) calledAt_ = now;
  if (progressed) progressedAt_ = now;

  // The warden must see all that has been acknowledged, and what it mends must get going.
  if (neglected || !progressed) advance();
  warden().tick(now, needsPeer(now), progressed);
  peerHasLeft_ = warden().peerHasLeft();
  advance();
  tend(neglected);
  const bool staysAwake = !neglected || needsPeer(now) || warden().needsTick();
  if (staysAwake) mailbox_->wake();
  if (!staysAwake || recorder_.isDue(now)) publish(now);
}

void Connection::beWatched(std::shared_ptr<const watch::Profiler> profiler) {
  const std::lock_guard lock(mutex_);
  recorder_.reportTo(std::move(profiler));
  publish(surroundings_.clock.now());
}

void Connection::publish(Time now) {
  if (watch::ConnectionRecord* const record = recorder_.record()) {
    warden().describe(*record);
    describe(*record);
    const watch::Wait wait = waitAt(now);
    const watch::Stamp since = wait == record->wait ? record->waitingSince : watch::stampOf(now);
    record->waitingSince = wait == watch::Wait::kNothing ? 0 : std::max(since, watch::stampOf(progressedAt_));
    record->wait = wait;
    record->failed = failure_ ? 1 : 0;
    if (failure_) record->lastCause.set(failure_->what());
  }
  recorder_.publish(now);
}

watch::Wait Connection::waitAt(Time now) {
  if (failure_ || !needsPeer(now)) return watch::Wait::kNothing;
  if (warden().hasNoRoute()) return watch::Wait::kRoute;
  const watch::Wait wait = awaited();
  return wait == watch::Wait::kNothing && declined_ ? watch::Wait::kBuffer : wait;
}

void Connection::traceUnfinished() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock && recorder_.journal() != nullptr) recorder_.journal()->recordUnfinished(Duration::zero());
}

bool Connection::needsPeer(Time now) const {
  return busy() || draining_ || (declined_ && (called_ || now < calledAt_ + kInterestLasts));
}

bool Connection::drain() {
  // A signal handler may call exit() on a thread that is inside a data call.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || failure_) return true;
  const Time now = surroundings_.clock.now();
  try {
    advance();
    if (warden().peerIsLeaving(now) || mayClose(now)) return true;
    draining_ = true;
    if (progressed_ || mailbox_->isRaised() || now >= tickedAt_ + kTickWhileDraining) runTick(now);
    draining_ = false;
    return now >= progressedAt_ + kDrainTime;
  } catch (const std::exception& caught) {
    fail(caught);
    return true;
  }
}

void Connection::throwOversized(size_t size, int tag, size_t capacity) {
  throw Error(Fault::kUsage,
              "a message of {} bytes (tag {}) met a buffer of {}; check that all ranks make the same calls, with the "
              "same sizes and NCCL settings",
              size, tag, capacity);
}

void Connection::fail(const std::exception& cause) {
  halt();
  stager_.cancel();
  failure_ = Error::from(cause).within(title_);
  if (recorder_.journal() != nullptr) recorder_.journal()->recordUnfinished(Duration::zero());
  publish(surroundings_.clock.now());
}

}  // namespace braid
