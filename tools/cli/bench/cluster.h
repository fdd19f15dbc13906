// The coordinator's hold on the hosts of --hosts: the launcher's processes here, and a line to the keeper on each.
#pragma once

#include <map>

#include "cli/bench/starter.h"
#include "cli/shared/process.h"

namespace braid::bench {

class Cluster {
 public:
  // Throws on a bad flag. Starts nothing yet.
  Cluster(const Options& options, std::vector<std::string> arguments, const Environment::Variables& environment);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster() = default;

  const std::vector<Host>& hosts() const { return hosts_; }
  const Host& hostOf(int rank) const;
  const char* launcher() const { return starter_.name(); }

  // Returns a socket for each rank. Throws, with a line for each host at fault, unless all join.
  std::vector<Descriptor> start();
  // How a rank ended, in words: empty for a clean exit.
  std::string awaitEnd(int rank, Clock::time_point deadline);
  // Ends every rank, keeper and launcher. Returns a line for each host that did not confirm it.
  std::string end();

 private:
  struct Launched {
    std::vector<Host> hosts;
    ChildProcess process;
  };
  enum class Patience { kFirstFailure, kEveryAnswer };

  void launch(const std::vector<Host>& hosts, bool together, Patience patience);
  void spawn(std::vector<Host> hosts);
  bool joined(const Host& host) const { return sockets_[orders_.numberOfKeeper(host)].get() >= 0; }
  std::string blameLaunchers();
  std::string callEachAlone();
  void endLaunchers(Clock::duration grace);

  std::vector<Host> hosts_;
  Starter starter_;
  Clock::duration timeout_;
  ranks::MeetingPlace place_;
  Orders orders_;
  std::vector<Launched> launched_;
  std::vector<Descriptor> sockets_;   // by number at the rendezvous, until all have joined
  bool timedOut_ = false;             // in the last launch
  std::vector<ranks::Wire> keepers_;  // by host, from then on
  std::map<int, std::string> ends_;   // by rank
};

}  // namespace braid::bench
