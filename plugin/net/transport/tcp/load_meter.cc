#include "net/transport/tcp/load_meter.h"

#include <algorithm>
#include <mutex>
#include <utility>

namespace braid::tcp {
namespace {

// This outlasts a shaper's burst.
constexpr Duration kSample = std::chrono::milliseconds(10);
// A wire that is the limit keeps every sample low, and a peer that comes late only some.
constexpr double kPeakKept = 0.9;
// Shares of one thread. They leave it much room: the kernel's own work on packets takes its time unseen, and a wire
// that has once run dry never makes that up.
constexpr double kWorkersSleepBelow = 0.35;
constexpr double kWorkersWakeAbove = 0.55;

}  // namespace

void LoadMeter::onSending(bool sending) {
  const std::lock_guard lock(mutex_);
  advance(/*idle=*/false);
  senders_ += sending ? 1 : -1;
}

void LoadMeter::onIdlePoll() {
  const std::lock_guard lock(mutex_);
  advance(/*idle=*/true);
}

// A caller has other work too, so only its idle time shows how much more it could do.
void LoadMeter::onWork(Time since, double weight) {
  const std::lock_guard lock(mutex_);
  const Duration passed = advance(/*idle=*/false);
  const Duration worked = countedUntil_ - since;
  working_ += alone_ ? std::min(worked, passed) : fromSeconds(weight * toSeconds(worked));
  if (std::max(sending_, working_) < kSample) return;
  const double seconds = toSeconds(std::max(sending_, Duration(1)));
  const double sample = toSeconds(working_) / seconds;
  load_ = std::max(std::min(sample, 1.0), kPeakKept * load());
  needsWorkers_ = needsWorkers() ? sample > kWorkersSleepBelow : 1 - toSeconds(idle_) / seconds > kWorkersWakeAbove;
  sending_ = working_ = idle_ = {};
}

Duration LoadMeter::advance(bool idle) {
  const Time before = std::exchange(countedUntil_, now());
  Duration passed = countedUntil_ - before;
  if (alone_) {
    const Duration ranBefore = std::exchange(itsRunningTime_, clock_.runningTime());
    const std::thread::id caller = std::this_thread::get_id();
    if (std::exchange(lastCaller_, caller) == caller) passed = itsRunningTime_ - ranBefore;
  }
  const Duration inFlight = senders_ != 0 ? passed : Duration{};
  sending_ += inFlight;
  if (std::exchange(wasIdle_, idle) && idle) idle_ += inFlight;
  return passed;
}

}  // namespace braid::tcp
