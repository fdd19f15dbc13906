// A rank's connection to the coordinator. It shows that the rank's own thread is alive, and ends the process with the
// job.
#pragma once

#include <string>
#include <thread>

#include "cli/bench/messages.h"
#include "cli/ranks/message_socket.h"

namespace braid::bench {

class CoordinatorClient {
 public:
  CoordinatorClient(Descriptor socket, int rank, const BenchOptions& options);
  CoordinatorClient(const CoordinatorClient&) = delete;
  CoordinatorClient& operator=(const CoordinatorClient&) = delete;
  ~CoordinatorClient();

  // Gives this rank's part in a step, and returns the answer once every rank has given its own.
  std::string step(std::string_view body = {});
  // The two halves of a step, for a rank that has work to do in between.
  void beginStep(std::string_view body);
  std::string endStep();
  // A step that keeps the CPU, so that all ranks leave within microseconds of each other.
  void spinBarrier();
  // The last step. Returns the status to exit with.
  int leave(std::string_view body);

  // Call this often. `describe` completes "rank 3 is still ...", and is called only a few times a second.
  template <class Describe>
  void heartbeat(bool progressed, const Describe& describe) {
    progressed_ |= progressed;
    if (Clock::now() >= nextHeartbeat_) sendHeartbeat(describe());
  }
  // Says at once what the rank is about to do, in case it never comes back from it.
  void announce(const std::string& activity);
  // Gives up the CPU after a pass that did nothing.
  void idle() const;

  [[noreturn]] void fail(std::string_view why);

 private:
  void sendHeartbeat(const std::string& activity);
  void receive();
  std::string awaitAnswer(bool spin);
  [[noreturn]] void exitNow(const char* why) const;
  void stopWatching();

  ranks::MessageSocket control_;
  int rank_;
  Clock::duration timeout_;
  Clock::duration heartbeatInterval_;
  std::chrono::microseconds idleSleep_;
  Clock::time_point nextHeartbeat_;
  std::optional<Clock::time_point> unansweredSince_;
  bool progressed_ = false;
  std::optional<std::string> answer_;
  Descriptor stop_;
  std::thread watcher_;  // ends the process when the coordinator hangs up, even if the plugin holds the main thread
};

}  // namespace braid::bench
