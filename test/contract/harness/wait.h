// Bounded waits that leave the CPU to the plugin's threads.
#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace braid::contract {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;
using std::chrono::seconds;

// Tells a hang from a busy machine, and is no speed target. It is well under the plugin's and the NICs' own timeouts,
// so nothing passes by waiting for those.
inline constexpr seconds kPatience{15};

// Pauses a polling loop, and throws once it has gone too long without progress.
class Idler {
 public:
  explicit Idler(std::string awaited, Clock::duration patience = kPatience);

  void progressed();
  void pause();

 private:
  std::string awaited_;
  Clock::duration patience_;
  Clock::time_point lastProgress_ = Clock::now();
  int pauses_ = 0;
};

void waitFor(const std::string& awaited, const std::function<bool()>& happened);

// For showing that something does not happen.
void keepPolling(const std::function<void()>& poll, Clock::duration duration = milliseconds(30));

}  // namespace braid::contract
