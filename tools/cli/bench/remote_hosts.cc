#include "cli/bench/remote_hosts.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <random>

#include "cli/shared/text.h"
#include "common/codec.h"
#include "common/error.h"

namespace braid::bench {
namespace {

constexpr const char* kAgentFlag = "--as-agent";

// Under these schedulers, or with an agent of its own as in a Kubernetes MPIJob, mpirun gets where ssh may not.
constexpr std::array kSignsOfMpirun{"PBS_JOBID",
                                    "LSB_JOBID",
                                    "PE_HOSTFILE",
                                    "OMPI_MCA_plm_rsh_agent",
                                    "OMPI_MCA_orte_default_hostfile",
                                    "PRTE_MCA_plm_ssh_agent"};

// Anywhere else mpirun would only call ssh, and need Open MPI on every host.
std::string chooseLauncher(const Environment::Variables& environment, const HostLauncher::IsInstalled& isInstalled) {
  const auto isSet = [&](const char* name) { return environment.contains(name); };
  if (isSet("SLURM_JOB_ID") && isInstalled("srun")) return "srun";
  if (std::ranges::any_of(kSignsOfMpirun, isSet) && isInstalled("mpirun")) return "mpirun";
  for (const char* program : {"ssh", "mpirun", "srun"}) {
    if (isInstalled(program)) return program;
  }
  throw Error(Fault::kUsage, "--hosts needs ssh, mpirun or srun, and none is on PATH; install one, or give --launcher");
}

constexpr std::chrono::seconds kWaitForMoreFailures{1};  // so that hosts with the same fault are named together
constexpr std::chrono::seconds kTimeToEnd{5};            // for the agents, and for a launcher before each signal

bool isOnPath(const std::string& program, const Environment::Variables& environment) {
  const auto runs = [](const std::string& path) {
    std::error_code ignored;
    return access(path.c_str(), X_OK) == 0 && std::filesystem::is_regular_file(path, ignored);
  };
  if (program.find('/') != std::string::npos) return runs(program);
  const auto path = environment.find("PATH");
  return std::ranges::any_of(split(path == environment.end() ? std::string_view("/bin:/usr/bin") : path->second, ":"),
                             [&](std::string_view folder) { return runs(text("{}/{}", folder, program)); });
}

std::string freshJobName() {
  std::random_device random;
  return text("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

std::string listHosts(const std::vector<HostEntry>& hosts) {
  std::string names;
  for (const HostEntry& host : hosts) appendItem(names, host.name);
  return text("{} {}", hosts.size() == 1 ? "host" : "hosts", names);
}

// In a process group of its own, so that the terminal's Ctrl-C does not end a host's ranks behind our back.
void becomeLauncher(std::vector<std::string> words) {
  setpgid(0, 0);
  const Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  dup2(nothing.get(), STDIN_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // a login script's words must stay out of the report
  execvp(words.front().c_str(), pointersTo(words).data());
  printError(text("braid bench: cannot run {}: {}", words.front(), std::strerror(errno)));
}

}  // namespace

HostLauncher::HostLauncher(std::string_view launcher, std::string braid, const Environment::Variables& environment,
                           const IsInstalled& isInstalled)
    : braid_(std::move(braid)) {
  for (const std::string_view word : split(launcher, " \t\n")) words_.emplace_back(word);
  if (words_.empty()) words_ = {chooseLauncher(environment, isInstalled)};
  if (!isInstalled(program())) {
    throw Error(Fault::kUsage, "--launcher: cannot find '{}'; name ssh, mpirun, srun or a program that works like ssh",
                program());
  }
  if (braid_.empty() || braid_[0] == '-' || braid_ == ":") {
    throw Error(Fault::kUsage, "--braid-path: '{}' is not a command; write it like /opt/braid/bin/braid", braid_);
  }
  const std::string base = program().substr(program().rfind('/') + 1);
  if (base.starts_with("mpirun") || base.starts_with("mpiexec")) {  // Debian adds ".openmpi"
    kind_ = kMpirun;
  } else {
    kind_ = base == "srun" ? kSrun : base == "ssh" ? kSsh : kOtherShell;
  }
}

const char* HostLauncher::name() const { return kind_ == kMpirun ? "mpirun" : kind_ == kSrun ? "srun" : "ssh"; }

// An agent's ranks inherit its cores, so no launcher may bind it.
std::vector<std::string> HostLauncher::command(const AgentConfig& config) const {
  std::vector<std::string> words = words_;
  const auto add = [&](std::initializer_list<std::string> more) { words.insert(words.end(), more); };
  if (kind_ == kMpirun) {
    if (std::ranges::count(words, "--bind-to") == 0) add({"--bind-to", "none"});
    AgentConfig own = config;
    for (const HostEntry& host : config.hosts) {
      if (&host != config.hosts.data()) add({":"});
      own.hosts = {host};
      add({"-H", host.name, "-n", "1", braid_, "bench", kAgentFlag, packConfig(own)});
    }
  } else if (kind_ == kSrun) {
    std::string names;
    for (const HostEntry& host : config.hosts) appendItem(names, host.name, ",");
    // Before the user's options, since srun takes the last of each.
    words.insert(words.begin() + 1, {"--whole", "--overlap", "--cpu-bind=none", "--mpi=none", "--kill-on-bad-exit=0"});
    add({text("--nodes={}", config.hosts.size()), text("--ntasks={}", config.hosts.size()), "--ntasks-per-node=1",
         "--nodelist=" + names, braid_, "bench", kAgentFlag, packConfig(config)});
  } else {
    // After the user's options, since ssh takes the first of each. Many hosts cannot all ask for a password.
    if (kind_ == kSsh) add({"-T", "-o", "BatchMode=yes", "--"});
    add({config.hosts.front().name, text("exec {} bench {} {}", shellQuoted(braid_), kAgentFlag, packConfig(config))});
  }
  return words;
}

RemoteHosts::RemoteHosts(const BenchOptions& options, std::vector<std::string> arguments,
                         const Environment::Variables& environment)
    : hosts_(parseHosts(options.hosts.value_or(""), options.ranksPerHost)),
      launcher_(
          options.launcher,
          options.braidPath.empty() ? std::filesystem::read_symlink("/proc/self/exe").string() : options.braidPath,
          environment, [&](const std::string& program) { return isOnPath(program, environment); }),
      timeout_(options.timeout()),
      place_(options.rendezvous.empty() ? ranks::RendezvousPoint{ranks::RendezvousPoint::kPassed}
                                        : ranks::parseRendezvous(options.rendezvous)) {
  std::error_code removed;
  config_ = {.ranks = countRanks(hosts_),
             .timeoutNs = std::chrono::nanoseconds(timeout_).count(),
             .directory = std::filesystem::current_path(removed),
             .arguments = std::move(arguments),
             .variables = variablesToForward(environment, options.exports),
             .settings = options.rankSettings};
}

const HostEntry& RemoteHosts::hostOf(int rank) const {
  return *(std::ranges::upper_bound(hosts_, rank, {}, &HostEntry::firstRank) - 1);
}

std::vector<Descriptor> RemoteHosts::start() {
  if (place_.kind == ranks::RendezvousPoint::kPassed) {
    std::vector<std::string> addresses(hosts_.size());
    std::ranges::transform(hosts_, addresses.begin(), &HostEntry::address);
    place_.hosts = ranks::addressesTowards(addresses);
  }
  deferInterruption();
  launch(hosts_, launcher_.collective(), WaitUntil::kFirstFailure);
  if (!std::all_of(sockets_.begin() + 1, sockets_.end(), [](const Descriptor& socket) { return socket.get() >= 0; })) {
    const std::string causes = explainAbsences();
    const std::string precise = launched_.front().hosts.size() > 1 ? launchEachAlone() : "";
    throw std::runtime_error(precise.empty() ? causes : precise);
  }
  for (const HostEntry& host : hosts_) agents_.emplace_back(std::move(sockets_[config_.numberOfAgent(host)]), timeout_);
  std::vector<Descriptor> ranks(config_.ranks);
  for (int rank = 0; rank < config_.ranks; ++rank) ranks[rank] = std::move(sockets_[AgentConfig::numberOfRank(rank)]);
  return ranks;
}

// Starts agents on `hosts`, and leaves the sockets of those that join in `sockets_`.
void RemoteHosts::launch(const std::vector<HostEntry>& hosts, bool together, WaitUntil until) {
  config_.job = freshJobName();
  ranks::RendezvousListener listener({launcher(), 0, config_.numberOfAgent(hosts_.back()) + 1, config_.job, place_});
  config_.addresses = listener.addresses();
  if (together) {
    spawn(hosts);
  } else {
    for (const HostEntry& host : hosts) spawn({host});
  }

  const auto isIn = [&](const HostEntry& host) { return listener.has(config_.numberOfAgent(host)); };
  const auto hasEnded = [](Launched& launched) { return launched.process.end().has_value(); };
  const auto isSettled = [&](Launched& launched) {
    return hasEnded(launched) || std::ranges::all_of(launched.hosts, isIn);
  };
  const auto timeIsUp = Clock::now() + timeout_;
  // One more pass when all is settled, for a rank's answer that its agent's has overtaken.
  bool settled = false;
  for (auto deadline = timeIsUp; !listener.admit() && !settled && Clock::now() < deadline;) {
    throwIfInterrupted();
    const bool failed = std::ranges::any_of(launched_, hasEnded);
    settled = (failed || until == WaitUntil::kEveryAnswer) && std::ranges::all_of(launched_, isSettled);
    if (failed && until == WaitUntil::kFirstFailure) {
      deadline = std::min(deadline, Clock::now() + kWaitForMoreFailures);
    }
  }
  timedOut_ = Clock::now() >= timeIsUp;
  sockets_ = listener.takeSockets();
}

void RemoteHosts::spawn(std::vector<HostEntry> hosts) {
  config_.hosts = hosts;
  const std::vector<std::string> words = launcher_.command(config_);
  launched_.push_back({std::move(hosts), ChildProcess(SIGTERM, [&] { becomeLauncher(words); })});
}

// A host that was merely not in yet when another failed is left out.
std::string RemoteHosts::explainAbsences() {
  std::string lines;
  for (Launched& launched : launched_) {
    std::vector<HostEntry> absent = launched.hosts;
    std::erase_if(absent, [&](const HostEntry& host) { return joined(host); });
    if (const std::optional<std::string>& end = launched.process.end()) {
      appendItem(lines,
                 text("{} did not start: {} {}; its own message is above. Check that it gets there without a password, "
                      "and that braid is there at the same path as here, or at --braid-path",
                      listHosts(absent.empty() ? launched.hosts : absent), launcher_.program(),
                      end->empty() ? "exited" : *end),
                 "\n");
    } else if (timedOut_ && !absent.empty()) {
      appendItem(lines,
                 text("{} did not join in {:g} s; check that {} gets there and that the way back is open (see "
                      "--rendezvous), or raise --timeout",
                      listHosts(absent), std::chrono::duration<double>(timeout_).count(), launcher_.program()),
                 "\n");
    }
  }
  return lines.empty() && timedOut_ ? "not every rank joined in time; raise --timeout" : lines;
}

// One bad host makes mpirun or srun start nothing anywhere, and they need not say which it was.
std::string RemoteHosts::launchEachAlone() {
  std::vector<HostEntry> absent = hosts_;
  std::erase_if(absent, [&](const HostEntry& host) { return joined(host); });
  if (absent.size() < 2) return "";
  printError(text("braid bench: {} did not start every host; trying each alone", launcher_.program()));
  // Several mpiruns at once may fail over the folder that they share, so this goes on while it clears any host.
  size_t cleared = 0;
  do {
    end();
    launch(absent, false, WaitUntil::kEveryAnswer);
    cleared = std::erase_if(absent, [&](const HostEntry& host) { return joined(host); });
  } while (cleared != 0 && absent.size() >= 2 && !timedOut_);
  return explainAbsences();
}

std::string RemoteHosts::awaitEnd(int rank, Clock::time_point deadline) {
  ranks::MessageSocket& agent = agents_[hostOf(rank).index];
  while (!ends_.contains(rank)) {
    if (const std::optional<ranks::RankMessage> message = agent.receive()) {
      const auto end = codec::decode<RankEnd>(message->body);
      ends_[end.rank] = printable(end.how);
    } else if (agent.closed()) {
      return "was lost with the process that started it there";
    } else if (Clock::now() >= deadline) {
      return "hangs on its way out";
    } else {
      throwIfInterrupted();
      ranks::waitFor(agent.fd(), POLLIN, std::chrono::milliseconds(100));
    }
  }
  return ends_[rank];
}

std::string RemoteHosts::end() {
  const bool started = !agents_.empty();
  std::string lines;
  for (const ranks::MessageSocket& agent : agents_) shutdown(agent.fd(), SHUT_WR);
  const auto deadline = Clock::now() + kTimeToEnd;
  for (size_t host = 0; host < agents_.size(); ++host) {
    if (ranks::waitFor(agents_[host].fd(), POLLRDHUP, deadline - Clock::now())) continue;
    appendItem(lines,
               text("host {} does not answer; its ranks end by themselves {:g} s after it last heard from here",
                    hosts_[host].name, 2 * std::chrono::duration<double>(timeout_).count()),
               "\n");
  }
  agents_.clear();
  sockets_.clear();
  // A launcher whose agents have ended may still have their last words to pass on.
  endLaunchers(started && lines.empty() ? kTimeToEnd : Clock::duration());
  return lines;
}

// SIGTERM before SIGKILL, since mpirun and srun have their own helpers to end.
void RemoteHosts::endLaunchers(Clock::duration grace) {
  const auto await = [&](Clock::duration limit) {
    const auto deadline = Clock::now() + limit;
    for (Launched& launched : launched_) launched.process.awaitEnd(deadline);
  };
  await(grace);
  for (const Launched& launched : launched_) launched.process.signal(SIGTERM);
  await(kTimeToEnd);
  launched_.clear();
}

}  // namespace braid::bench
