// Work in a child process. A driver or a file system can block a call for ever, and only a process can be given up.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

#include "cli/ranks/message_socket.h"

namespace braid::doctor {

using Deadline = ranks::Clock::time_point;

// The answer to one step, or why there is none.
struct Reply {
  bool ok = false;
  std::string body;

  void fields(auto& visit) { visit(ok, body); }
};

// Never waits past the deadline, but takes what has arrived by then.
Reply awaitReply(ranks::MessageSocket& control, Deadline deadline);

class Subprocess {
 public:
  // The child answers each request with what `serve` returns or throws. This process must have only one thread.
  explicit Subprocess(const std::function<std::string(const std::string& request)>& serve);
  // Kills the child, and whatever it started.
  ~Subprocess();
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;

  void ask(std::string_view request = {}) { control_->send(ranks::RankMessage::kStep, request); }
  Reply await(Deadline deadline);

 private:
  pid_t pid_ = 0;
  std::optional<ranks::MessageSocket> control_;
};

}  // namespace braid::doctor
