// Connects the ranks that a launcher started to rank 0. The calls throw, with the cause and the fix, after `timeout`.
//
// Rank 0 speaks first, with a banner derived from the job. So a rank sends nothing to another program that holds one of
// the ports, and rank 0 drops any caller that does not give the job's answer. This keeps jobs apart; the answer is as
// secret as the job's name, and no more.
#pragma once

#include <deque>
#include <vector>

#include "cli/ranks/launcher.h"
#include "cli/ranks/message_socket.h"

namespace braid::ranks {

// The limits on callers that have not answered yet. Rank 0 reads no more from one than an answer's 32 bytes.
inline constexpr size_t kSpareCallers = 64;  // beyond one for each absent rank; the oldest makes room
inline constexpr std::chrono::seconds kTimeToAnswer{3};

// On rank 0. Returns a socket for each rank, by rank; its own is empty.
std::vector<Descriptor> admitRanks(const JobLaunch& launch, Clock::duration timeout);

// On the others.
Descriptor joinRankZero(const JobLaunch& launch, Clock::duration timeout);

// The rest is for a rank 0 that starts the others itself, and so can tell them where it listens.

struct ListenAddress {
  std::string host;
  int port;

  void fields(auto& visit) { visit(host, port); }
};

// Rank 0's listening sockets, and the file that says where they are.
class RendezvousListener {
 public:
  explicit RendezvousListener(const JobLaunch& launch);
  RendezvousListener(const RendezvousListener&) = delete;
  RendezvousListener& operator=(const RendezvousListener&) = delete;
  ~RendezvousListener();

  const std::vector<ListenAddress>& addresses() const { return addresses_; }

  // Attends to callers for a moment. Returns true once every rank is in.
  bool admit();
  bool has(int rank) const { return static_cast<bool>(sockets_[rank]); }
  std::vector<Descriptor> takeSockets() { return std::move(sockets_); }

 private:
  struct PendingCaller {
    Descriptor socket;
    Clock::time_point deadline;
    std::string heard;
  };

  bool open(const std::string& host, int port, int& error);
  void writeAddressFile();
  void readAnswer(PendingCaller& caller);

  JobLaunch launch_;
  std::vector<Descriptor> listeners_;
  std::vector<ListenAddress> addresses_;
  std::string addressFile_;
  std::deque<PendingCaller> callers_;
  std::vector<Descriptor> sockets_;
  size_t absent_;
};

// This host's addresses on the way to `hosts`, or all that it has if the way to one of them is unknown. Sends nothing
// to those hosts.
std::vector<std::string> addressesTowards(const std::vector<std::string>& hosts);

// Joins once as each of `ranks`. Rank 0 listened before this process began, so it gives up as soon as all refuse.
std::vector<Descriptor> joinThrough(const std::vector<ListenAddress>& addresses, const std::string& job,
                                    const std::vector<int>& ranks, Clock::duration timeout);

}  // namespace braid::ranks
