#include "net/transport/tcp/load_meter.h"

#include <algorithm>
#include <mutex>
#include <utility>

namespace braid::tcp {
namespace {

// This outlasts a shaper's burst.
constexpr Duration kSample = std::chrono::milliseconds(10);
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
  advance(/*idle=*/false);
  working_ += fromSeconds(weight * toSeconds(countedUntil_ - since));
  if (std::max(sending_, working_) < kSample) return;
  const double seconds = toSeconds(std::max(sending_, Duration(1)));
  load_ = toSeconds(working_) / seconds;
  needsWorkers_ = needsWorkers() ? load() > kWorkersSleepBelow : 1 - toSeconds(idle_) / seconds > kWorkersWakeAbove;
  sending_ = working_ = idle_ = {};
}

void LoadMeter::advance(bool idle) {
  const Time before = std::exchange(countedUntil_, now());
  const Duration inFlight = senders_ != 0 ? countedUntil_ - before : Duration{};
  sending_ += inFlight;
  if (std::exchange(wasIdle_, idle) && idle) idle_ += inFlight;
}

}  // namespace braid::tcp
