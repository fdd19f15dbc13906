// The ranks of a job, as rank 0 and the others see them. A rank that fails is dropped, and the rest go on.
#pragma once

#include "cli/doctor/agent.h"

namespace braid::doctor {

class Panel {
 public:
  // `sockets` is by rank. Rank 0 is this process, so its own is empty.
  Panel(std::vector<Descriptor> sockets, const Options& options);

  size_t size() const { return members_.size(); }

  // Gives each rank its order, and waits for all. A rank that is out has no answer.
  std::vector<std::optional<std::string>> ask(const std::vector<Order>& orders);
  std::vector<std::optional<std::string>> askAll(const Order& order) { return ask({size(), order}); }

  // Why a rank is out; empty while it is in.
  const std::string& loss(size_t rank) const { return members_[rank].loss; }
  bool hasOtherVersion(size_t rank) const { return members_[rank].otherVersion; }
  const std::string& hostOf(size_t rank) const { return members_[rank].host; }

  // A launcher may kill this process at any time afterwards.
  void dismiss(int status);

 private:
  struct Member {
    std::optional<ranks::Wire> wire;
    std::string host;
    std::string loss;
    bool otherVersion = false;
  };

  Agent own_;
  std::vector<Member> members_;
};

// On the other ranks. Returns the job's exit status, and throws if rank 0 goes away or falls silent.
int followRankZero(Descriptor socket, const Options& options);

}  // namespace braid::doctor
