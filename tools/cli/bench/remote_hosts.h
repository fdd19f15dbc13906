// The coordinator's side of --hosts: the launcher's command lines and processes, and a socket to each host's agent.
#pragma once

#include <functional>
#include <map>

#include "cli/bench/host_agent.h"
#include "cli/shared/process.h"

namespace braid::bench {

// Chooses a launcher, and writes the command lines that start an agent on each host. It starts nothing itself.
class HostLauncher {
 public:
  using IsInstalled = std::function<bool(const std::string& program)>;

  // `launcher` is a program and its options, or empty to choose one. `braid` is the command's path on the hosts.
  HostLauncher(std::string_view launcher, std::string braid, const Environment::Variables& environment,
               const IsInstalled& isInstalled);

  const std::string& program() const { return words_.front(); }
  // "mpirun", "srun", or "ssh" for any remote shell.
  const char* name() const;
  // Whether one command takes many hosts.
  bool collective() const { return kind_ == kMpirun || kind_ == kSrun; }

  // For the hosts in `config`, which are one unless the launcher is collective.
  std::vector<std::string> command(const AgentConfig& config) const;

 private:
  enum Kind { kSsh, kOtherShell, kMpirun, kSrun };

  std::vector<std::string> words_;
  std::string braid_;
  Kind kind_;
};

class RemoteHosts {
 public:
  // Throws on a bad flag. Starts nothing yet.
  RemoteHosts(const BenchOptions& options, std::vector<std::string> arguments,
              const Environment::Variables& environment);
  RemoteHosts(const RemoteHosts&) = delete;
  RemoteHosts& operator=(const RemoteHosts&) = delete;
  ~RemoteHosts() = default;

  const std::vector<HostEntry>& hosts() const { return hosts_; }
  const HostEntry& hostOf(int rank) const;
  const char* launcher() const { return launcher_.name(); }

  // Returns a socket for each rank. Throws, with a line for each host at fault, unless all join.
  std::vector<Descriptor> start();
  // How a rank ended, in words: empty for a clean exit.
  std::string awaitEnd(int rank, Clock::time_point deadline);
  // Ends every rank, agent and launcher. Returns a line for each host that did not confirm it.
  std::string end();

 private:
  struct Launched {
    std::vector<HostEntry> hosts;
    ChildProcess process;
  };
  enum class WaitUntil { kFirstFailure, kEveryAnswer };

  void launch(const std::vector<HostEntry>& hosts, bool together, WaitUntil until);
  void spawn(std::vector<HostEntry> hosts);
  bool joined(const HostEntry& host) const { return sockets_[config_.numberOfAgent(host)].get() >= 0; }
  std::string explainAbsences();
  std::string launchEachAlone();
  void endLaunchers(Clock::duration grace);

  std::vector<HostEntry> hosts_;
  HostLauncher launcher_;
  Clock::duration timeout_;
  ranks::RendezvousPoint place_;
  AgentConfig config_;
  std::vector<Launched> launched_;
  std::vector<Descriptor> sockets_;           // by number at the rendezvous, until all have joined
  bool timedOut_ = false;                     // in the last launch
  std::vector<ranks::MessageSocket> agents_;  // by host, from then on
  std::map<int, std::string> ends_;           // by rank
};

}  // namespace braid::bench
