#include "collectives/offload/proxy_threads.h"

#include <sched.h>

#include <algorithm>
#include <utility>

#include "common/system.h"

namespace braid::offload {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLinger = 1ms;
constexpr Duration kPause = 200us;  // work with shorter pauses than this is worth the helpers' cores
constexpr Duration kNap = 100us;
constexpr Duration kSleep = 50ms;  // a peer's leaving and an abort wait so long at most
constexpr Duration kCloseTime = 1s;

Time now() { return SteadyClock().now(); }

// The kernel likes to wake a thread on its waker's core, where it would only take turns with it.
void avoid(int core, cpu_set_t allowed) {
  if (core >= 0 && CPU_COUNT(&allowed) > 1) CPU_CLR(core, &allowed);
  ::sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace

void bindNear(const std::string& pciPath) {
  cpu_set_t allowed;
  if (pciPath.empty() || ::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t near{};
  const std::string list = readLine(pciPath + "/local_cpulist").value_or("");
  for (const std::string_view range : split(list, ",")) {
    const int64_t first = parseInteger(range.substr(0, range.find('-'))).value_or(CPU_SETSIZE);
    const int64_t last = parseInteger(range.substr(range.find('-') + 1)).value_or(-1);
    for (int64_t core = first; core <= last && core < CPU_SETSIZE; ++core) CPU_SET(core, &near);
  }
  CPU_AND(&near, &near, &allowed);
  if (CPU_COUNT(&near) != 0) ::sched_setaffinity(0, sizeof near, &near);
}

ProxyThreads::ProxyThreads(OffloadEngine& engine, const PluginNetwork& network, std::function<bool()> isAborted,
                           const Report& report)
    : engine_(engine), isAborted_(std::move(isAborted)), helped_(engine.layout().workers) {
  const auto run = [this, &network, report](int index) {
    try {
      const int firstPeer = (engine_.layout().rank + 1 + index) % engine_.layout().ranks;
      bindNear(network.nicFor(firstPeer).pciPath);
      index == 0 ? lead() : help(index);
      drain(engine_.worker(index));
    } catch (const std::exception& caught) {
      const Error error = Error::from(caught);
      const std::lock_guard lock(mutex_);
      if (!engine_.hasFailed()) report(error);
      engine_.fail(error);
      leaderHasEnded_ |= index == 0;
      helpersCalled_.notify_all();
    }
    if (++ended_ == engine_.layout().workers && engine_.hasFailed()) engine_.disconnect();
    // After a failure, the kernels wait for the program's abort, as NCCL's do.
    for (uint64_t wakesSeen = wakes_; index == 0 && !stopping_; wakesSeen = wakes_) {
      goesOn();
      sleep(wakesSeen, kSleep);
    }
  };
  try {
    threads_.reserve(engine.layout().workers);
    for (int index = 0; index < engine.layout().workers; ++index) {
      threads_.push_back(startThread("braid-offload", [=] { run(index); }));
    }
  } catch (...) {
    stop();
    throw;
  }
}

void ProxyThreads::stop(Duration patience) {
  patience_ = patience;
  stopping_ = true;
  wake();
  const std::lock_guard lock(joining_);
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

bool ProxyThreads::goesOn() {
  if (isAborted_()) engine_.abandon();
  return !engine_.hasFailed();
}

void ProxyThreads::wake() {
  {
    const std::lock_guard lock(mutex_);
    ++wakes_;
  }
  woken_.notify_all();
}

void ProxyThreads::sleep(uint64_t wakesSeen, Duration most) {
  std::unique_lock lock(mutex_);
  woken_.wait_for(lock, most, [&] { return wakes_ != wakesSeen; });
}

void ProxyThreads::lead() {
  Time busyAt = now();
  Time movedAt = busyAt;
  Time steadySince = busyAt;
  for (uint64_t wakesSeen = wakes_; goesOn() && !stopping_; wakesSeen = wakes_) {
    bool moved = false;
    bool isIdle = true;
    bool hasBulk = false;
    for (int index = 0; index < std::ssize(helped_); ++index) {
      if (helped_[index]) {
        isIdle = false;
        continue;
      }
      OffloadWorker& worker = engine_.worker(index);
      moved |= worker.step();
      isIdle &= worker.isIdle();
      hasBulk |= worker.hasBulk();
    }
    const Time time = now();
    if (moved && (time - std::exchange(movedAt, time) > kPause || engine_.worker(0).isBesideNccl())) steadySince = time;
    if (hasBulk || (moved && time - steadySince > kPause)) callHelpers();
    const CopyEngine::NextCall nextCall = engine_.copyEngine().nextCall();
    if (moved || nextCall == CopyEngine::NextCall::kSoon || !isIdle) busyAt = time;
    if (moved) continue;
    if (time - busyAt < kLinger) {
      std::this_thread::yield();
    } else {
      sleep(wakesSeen, watching_ || nextCall == CopyEngine::NextCall::kAnyTime ? kNap : kSleep);
    }
  }
  const std::lock_guard lock(mutex_);
  leaderHasEnded_ = true;
  helpersCalled_.notify_all();
}

void ProxyThreads::callHelpers() {
  const std::span helpers = std::span(helped_).subspan(1);
  if (std::ranges::all_of(helpers, [](const std::atomic<bool>& helped) { return helped.load(); })) return;
  leadersCore_ = ::sched_getcpu();
  const std::lock_guard lock(mutex_);
  for (std::atomic<bool>& helped : helpers) helped = true;
  helpersCalled_.notify_all();
}

void ProxyThreads::help(int index) {
  OffloadWorker& worker = engine_.worker(index);
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  for (;; helped_[index] = false) {
    avoid(leadersCore_, allowed);
    {
      std::unique_lock lock(mutex_);
      helpersCalled_.wait(lock, [&] { return helped_[index] || leaderHasEnded_; });
      if (leaderHasEnded_) return;
    }
    for (Time busyAt = now(); now() - busyAt < kPause && !engine_.hasFailed() && !stopping_;) {
      const bool moved = worker.step();
      if (moved || worker.hasBulk()) busyAt = now();
      if (!moved) std::this_thread::yield();
    }
  }
}

// Mere leaving is not worth a long wait.
void ProxyThreads::drain(OffloadWorker& worker) {
  for (Time movedAt = now(); goesOn() && !worker.isClosed();) {
    if (now() - movedAt > (worker.hasPutsInFlight() ? patience_.load() : kCloseTime)) return;
    worker.leave();
    if (worker.step()) {
      movedAt = now();
    } else {
      std::this_thread::sleep_for(kNap);
    }
  }
}

}  // namespace braid::offload
