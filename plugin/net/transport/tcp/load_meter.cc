#include "net/transport/tcp/load_meter.h"

#include <algorithm>
#include <mutex>
#include <utility>

namespace braid::tcp {
namespace {

// This outlasts a shaper's burst.
constexpr Duration kSample = std::chrono::milliseconds(10);
// A thread that has kept its core is back sooner than this, so only a longer pause is worth a system call.
constexpr Duration kLongestPoll = std::chrono::microseconds(50);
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
  advance(/*idle=*/false, since);
  working_ += fromSeconds(weight * toSeconds(countedUntil_ - since));
  if (std::max(sending_, working_) < kSample) return;
  const double seconds = toSeconds(std::max(sending_, Duration(1)));
  const double sample = toSeconds(working_) / seconds;
  load_ = std::max(std::min(sample, 1.0), kPeakKept * load());
  needsWorkers_ = needsWorkers() ? sample > kWorkersSleepBelow : 1 - toSeconds(idle_) / seconds > kWorkersWakeAbove;
  sending_ = working_ = idle_ = {};
}

void LoadMeter::advance(bool idle, Time workingSince) {
  Time before = std::exchange(countedUntil_, now());
  const Time pausedUntil = std::min(workingSince, countedUntil_);
  if (senders_ != 0 && pausedUntil > before + kLongestPoll && wasPreempted_()) before = pausedUntil;
  const Duration inFlight = senders_ != 0 ? countedUntil_ - before : Duration{};
  sending_ += inFlight;
  if (std::exchange(wasIdle_, idle) && idle) idle_ += inFlight;
}

}  // namespace braid::tcp
