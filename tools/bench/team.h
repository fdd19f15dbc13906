// The coordinator's hold on its ranks: starts the local ones, talks to all, and says which one failed or hung.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/environment.h"
#include "bench/messages.h"
#include "ranks/wire.h"

namespace braid::bench {

// What it takes to become a rank. Ranks are fresh executions, so that --rank-env can set the loader's variables too.
struct RankCommand {
  std::vector<std::string> arguments;  // this process's own
  Environment::Variables environment;
  std::vector<RankSetting> settings;

  // Replaces this process with rank `rank` of `ranks`, which reaches the coordinator through `socket`.
  [[noreturn]] void execute(int rank, int ranks, const Descriptor& socket) const;
};

class Team {
 public:
  // `sockets` is by rank. A child process is started for each one that is empty.
  Team(std::vector<Descriptor> sockets, const RankCommand& command, Clock::duration timeout);

  int size() const { return static_cast<int>(members_.size()); }

  // Waits for every rank's part in the next step. Throws, with a line for each rank at fault, if one fails or dies, or
  // if none gets anything done for the timeout.
  std::vector<std::string> gather();
  void answer(int rank, std::string_view body);
  void answerAll(std::string_view body = {});

  // Answers the children's last step and waits for them. Throws if one exits badly, as after a sanitizer's finding.
  void dismissChildren();
  // Answers the other ranks' last step with their exit status. A launcher may then kill this process at any time.
  void dismissOthers(int status);

 private:
  // Killed and reaped on destruction, and killed by the kernel if this process dies first.
  class Child {
   public:
    Child() = default;
    explicit Child(pid_t pid) : pid_(pid) {}
    Child(Child&& other) noexcept : pid_(std::exchange(other.pid_, 0)) {}
    ~Child();

    explicit operator bool() const { return pid_ != 0; }
    // How it ended, in words: empty for a clean exit.
    std::string awaitEnd(Clock::time_point deadline);

   private:
    pid_t pid_ = 0;
  };

  struct Member {
    ranks::Wire wire;
    Child child;
    Clock::time_point lastHeard;
    std::string activity = "starting";
    std::optional<std::string> step;
    std::optional<std::string> failure;
  };

  void listen(Clock::duration limit);
  std::string explainFailure();
  std::string explainStall() const;

  std::vector<Member> members_;
  Clock::duration timeout_;
  Clock::time_point lastProgress_;
};

}  // namespace braid::bench
