#include "harness/wait.h"

#include <stdexcept>
#include <thread>

namespace braid::contract {

Idler::Idler(std::string awaited, Clock::duration patience) : awaited_(std::move(awaited)), patience_(patience) {}

void Idler::progressed() {
  lastProgress_ = Clock::now();
  pauses_ = 0;
}

void Idler::pause() {
  if (++pauses_ <= 2) return;
  const Clock::duration idle = Clock::now() - lastProgress_;
  if (idle > patience_) throw std::runtime_error("gave up waiting for " + awaited_);
  std::this_thread::sleep_for(std::chrono::microseconds(idle < milliseconds(5) ? 20 : 500));
}

void waitFor(const std::string& awaited, const std::function<bool()>& happened) {
  for (Idler idler(awaited); !happened();) idler.pause();
}

void keepPolling(const std::function<void()>& poll, Clock::duration duration) {
  const Clock::time_point end = Clock::now() + duration;
  do {
    poll();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  } while (Clock::now() < end);
}

}  // namespace braid::contract
