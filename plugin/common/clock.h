#pragma once

#include <chrono>
#include <ctime>
#include <optional>

namespace braid {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;

constexpr double toSeconds(Duration duration) { return static_cast<double>(duration.count()) * 1e-9; }
constexpr Duration fromSeconds(double seconds) { return Duration(static_cast<Duration::rep>(seconds * 1e9)); }

// The data path reads the time only through this, so that tests can run it in virtual time.
class Clock {
 public:
  virtual Time now() const = 0;
  // This clock advances only while the calling thread has a core.
  virtual Duration runningTime() const { return now().time_since_epoch(); }

 protected:
  ~Clock() = default;
};

// Reads a clock when it is first asked, and then stands still.
class LazyTime {
 public:
  explicit LazyTime(const Clock& clock) : clock_(clock) {}
  Time get() { return time_ ? *time_ : time_.emplace(clock_.now()); }

 private:
  const Clock& clock_;
  std::optional<Time> time_;
};

class SteadyClock final : public Clock {
 public:
  Time now() const override { return std::chrono::steady_clock::now(); }
  Duration runningTime() const override {
    timespec ran{};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &ran);
    return std::chrono::seconds(ran.tv_sec) + Duration(ran.tv_nsec);
  }
};

}  // namespace braid
