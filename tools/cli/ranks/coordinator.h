// Rank 0's side of a job of `braid bench`, `braid tune` or `braid doctor`. It sends to the ranks, waits for their
// answers, and says which of them failed or hung.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "cli/ranks/message_socket.h"

namespace braid::ranks {

class Coordinator {
 public:
  // Waits for a rank's process to end, and says how it did. The text is empty after a clean exit, or if nobody knows.
  using AwaitExit = std::function<std::string(int rank, Clock::time_point deadline)>;

  // `sockets` is by rank. One is empty if this process does that rank's work itself, and that rank is never awaited.
  Coordinator(std::vector<Descriptor> sockets, Clock::duration timeout, AwaitExit awaitExit = {});

  int size() const { return static_cast<int>(peers_.size()); }

  // Collects what each rank has said with `sendHello`. A rank of another version of Braid counts as failed.
  void awaitHellos();
  bool hasOtherVersion(int rank) const { return peers_[rank].otherVersion; }

  // A rank's host is empty until its hello or `setHost` gives one.
  const std::string& hostOf(int rank) const { return peers_[rank].host; }
  void setHost(int rank, std::string host) { peers_[rank].host = std::move(host); }
  std::string nameOf(int rank) const;

  void send(int rank, std::string_view body);
  void broadcast(std::string_view body = {});

  // Waits for one message from each of `ranks`, and returns those in the same order. It is for work that needs every
  // rank, so it throws if any rank fails or dies, or if none makes progress for the timeout. The error has a line for
  // each rank at fault.
  std::vector<std::string> gather(std::span<const int> ranks);
  std::vector<std::string> gather();

  // Waits for one message from each rank that has not failed, and returns those by rank. It is for work that can go on
  // without a rank, so one that is late only counts as failed from then on.
  std::vector<std::optional<std::string>> gatherSurvivors(Clock::time_point deadline);
  // Says why a rank counts as failed, if it does.
  const std::optional<std::string>& failureOf(int rank) const { return peers_[rank].failure; }

  // Returns when every rank has closed its socket, or after the timeout.
  void awaitHangUps() const;

 private:
  struct RankState {
    bool isClosed() const { return control && control->closed(); }

    std::optional<MessageSocket> control;
    std::string host;
    bool otherVersion = false;
    Clock::time_point lastHeard;
    std::optional<std::string> activity;  // from its last heartbeat, if it sends any
    std::optional<std::string> answer;
    std::optional<std::string> failure;
  };

  void receive(Clock::duration limit);
  std::string explainFailure();
  std::string explainStall(std::span<const int> awaited) const;

  std::vector<RankState> peers_;
  Clock::duration timeout_;
  AwaitExit awaitExit_;
  Clock::time_point lastProgress_;
};

// Tells the coordinator a rank's host and version. It must be the rank's first message.
void sendHello(MessageSocket& control, const std::string& host);

}  // namespace braid::ranks
