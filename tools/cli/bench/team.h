// The coordinator's hold on its ranks: starts the local ones, talks to all, and says which one failed or hung.
#pragma once

#include <string>
#include <vector>

#include "cli/bench/child.h"
#include "cli/bench/messages.h"
#include "cli/ranks/wire.h"
#include "common/environment.h"

namespace braid::bench {

// What it takes to become a rank. Ranks are fresh executions, so that --rank-env can set the loader's variables too.
struct RankCommand {
  std::vector<std::string> arguments;  // this process's own
  Environment::Variables environment;
  std::vector<RankSetting> settings;

  // Replaces this process with rank `rank` of `ranks`, which reaches the coordinator through `socket`.
  [[noreturn]] void execute(int rank, int ranks, const Descriptor& socket) const;
};

class Cluster;

class Team {
 public:
  // `sockets` is by rank. A child process is started for each one that is empty. `cluster`, unless it is null, has
  // started the others.
  Team(std::vector<Descriptor> sockets, const RankCommand& command, Cluster* cluster, Clock::duration timeout);

  int size() const { return static_cast<int>(members_.size()); }

  // Waits for every rank's part in the next step. Throws, with a line for each rank at fault, if one fails or dies, or
  // if none gets anything done for the timeout.
  std::vector<std::string> gather();
  void answer(int rank, std::string_view body);
  void answerAll(std::string_view body = {});

  // Answers the last step of the ranks that this command started, and waits for them. Throws if one exits badly, as
  // after a sanitizer's finding.
  void dismissOwn();
  // Answers the other ranks' last step with their exit status. A launcher may then kill this process at any time.
  void dismissOthers(int status);

 private:
  struct Member {
    ranks::Wire wire;
    Child child;
    Clock::time_point lastHeard;
    std::string activity = "starting";
    std::optional<std::string> step;
    std::optional<std::string> failure;
  };

  std::string nameOf(int rank) const;
  bool owns(int rank) const { return cluster_ != nullptr || members_[rank].child; }
  std::string awaitEnd(int rank, Clock::time_point deadline);
  void listen(Clock::duration limit);
  std::string explainFailure();
  std::string explainStall() const;

  std::vector<Member> members_;
  Cluster* cluster_;
  Clock::duration timeout_;
  Clock::time_point lastProgress_;
};

}  // namespace braid::bench
