#include "offload/crew.h"

#include <sched.h>

#include "base/system.h"

namespace braid::offload {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLinger = 1ms;
constexpr Duration kNap = 100us;
constexpr Duration kSleep = 50ms;  // a peer's goodbye and an abort wait so long at most
constexpr Duration kPartingTime = 1s;

Time now() { return SteadyClock().now(); }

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

Crew::Crew(Engine& engine, const PluginNetwork& network, const std::atomic<bool>& aborted, const Report& report)
    : engine_(engine), aborted_(aborted) {
  const auto run = [this, &network, report](int index) {
    try {
      const int firstPeer = (engine_.layout().rank + 1 + index) % engine_.layout().ranks;
      bindNear(network.nicFor(firstPeer).pciPath);
      work(engine_.worker(index));
      part(engine_.worker(index));
    } catch (const std::exception& caught) {
      const Error error = Error::from(caught);
      const std::lock_guard lock(mutex_);
      if (!engine_.hasFailed()) report(error);
      engine_.fail(error);
    }
    if (++ended_ == engine_.layout().workers && engine_.hasFailed()) engine_.disconnect();
  };
  try {
    threads_.reserve(engine.layout().workers);
    for (int index = 0; index < engine.layout().workers; ++index) {
      threads_.push_back(startThread("braid-offload", [=] { run(index); }));
    }
  } catch (...) {
    dismiss();
    throw;
  }
}

void Crew::dismiss() {
  dismissed_ = true;
  wake();
  const std::lock_guard lock(joining_);
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

bool Crew::goesOn() {
  if (aborted_) engine_.abandon();
  return !engine_.hasFailed();
}

void Crew::wake() {
  {
    const std::lock_guard lock(mutex_);
    ++wakes_;
  }
  woken_.notify_all();
}

void Crew::sleep(uint64_t wakesSeen, Duration most) {
  std::unique_lock lock(mutex_);
  woken_.wait_for(lock, most, [&] { return wakes_ != wakesSeen; });
}

void Crew::work(Worker& worker) {
  Time busyAt = now();
  while (true) {
    const uint64_t wakesSeen = wakes_;
    if (!goesOn() || dismissed_) return;
    const bool moved = worker.step();
    const Mover::Outlook outlook = engine_.mover().outlook();
    if (moved || outlook == Mover::Outlook::kSoon || !worker.isIdle()) busyAt = now();
    if (moved) continue;
    if (now() - busyAt < kLinger) {
      std::this_thread::yield();
    } else {
      sleep(wakesSeen, watching_ || outlook == Mover::Outlook::kAnyTime ? kNap : kSleep);
    }
  }
}

// Puts that are on their way get the whole timeout, and a mere goodbye does not.
void Crew::part(Worker& worker) {
  for (Time movedAt = now(); goesOn() && !worker.hasParted();) {
    if (now() - movedAt > (worker.hasPutsInFlight() ? engine_.layout().timeout : kPartingTime)) return;
    worker.leave();
    if (worker.step()) {
      movedAt = now();
    } else {
      std::this_thread::sleep_for(kNap);
    }
  }
}

}  // namespace braid::offload
