// A rank's line to the coordinator. It shows that the rank's own thread is alive, and ends the process with the job.
#pragma once

#include <string>
#include <thread>

#include "cli/bench/messages.h"
#include "cli/ranks/wire.h"

namespace braid::bench {

class Link {
 public:
  Link(Descriptor socket, int rank, const Options& options);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  // Gives this rank's part in a step, and returns the answer once every rank has given its own.
  std::string step(std::string_view body = {});
  // The two halves of a step, for a rank that has work to do in between.
  void beginStep(std::string_view body);
  std::string endStep();
  // A step that keeps the CPU, so that all ranks leave within microseconds of each other.
  void lineUp();
  // The last step. Returns the status to exit with.
  int leave(std::string_view body);

  // Call this often. `describe` completes "rank 3 is still ...", and is called only a few times a second.
  template <class Describe>
  void pulse(bool progressed, const Describe& describe) {
    progressed_ |= progressed;
    if (Clock::now() >= nextPulse_) speak(describe());
  }
  // Says at once what the rank is about to do, in case it never comes back from it.
  void announce(const std::string& activity);
  // Gives up the CPU after a pass that did nothing.
  void idle() const;

  [[noreturn]] void fail(std::string_view why);

 private:
  void speak(const std::string& activity);
  void hear();
  std::string awaitAnswer(bool spin);
  [[noreturn]] void abandon(const char* why) const;
  void stopWatching();

  ranks::Wire wire_;
  int rank_;
  Clock::duration timeout_;
  Clock::duration pulseInterval_;
  std::chrono::microseconds idleSleep_;
  Clock::time_point nextPulse_;
  std::optional<Clock::time_point> unansweredSince_;
  bool progressed_ = false;
  std::optional<std::string> answer_;
  Descriptor stop_;
  std::thread watcher_;  // ends the process when the coordinator hangs up, even if the plugin holds the main thread
};

}  // namespace braid::bench
