#pragma once

#include <atomic>
#include <thread>

#include "common/brief_lock.h"
#include "common/clock.h"

namespace braid::tcp {

// Tells whether the process's bulk TCP waits for the wire or for the processor. It compares the time that threads spend
// moving payload with the time that any is in flight, so waiting for the GPU or for a peer's CTS counts as neither. Any
// thread may call it.
class LoadMeter {
 public:
  explicit LoadMeter(const Clock& clock) : clock_(clock) {}

  Time now() const { return clock_.now(); }
  // The process has no workers. Its cores may then be short, so only the time in which its caller runs counts.
  void onAlone() { alone_ = true; }
  // A connection has begun or ceased to have payload in flight.
  void onSending(bool sending);
  // This thread has moved payload since then. A caller alone would have needed the share `weight` of that time.
  void onWork(Time since, double weight = 1);
  // A caller that has no help has found nothing to do.
  void onIdlePoll();

  // The most of one thread that it has lately kept busy. Well under 1, the wire is the limit.
  double load() const { return load_.load(std::memory_order_relaxed); }
  // This ends when one thread could do the work with ease, and begins when a caller has little time left.
  bool needsWorkers() const { return needsWorkers_; }

 private:
  // Returns the time that counts since the last call.
  Duration advance(bool idle);

  const Clock& clock_;
  std::atomic<double> load_{1};
  std::atomic<bool> needsWorkers_{true};
  std::atomic<bool> alone_{false};
  BriefLock mutex_;
  int senders_ = 0;
  Time countedUntil_{};
  std::thread::id lastCaller_;
  Duration itsRunningTime_{};
  bool wasIdle_ = false;
  Duration sending_{};
  Duration working_{};
  Duration idle_{};
};

}  // namespace braid::tcp
