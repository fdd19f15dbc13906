#include "cli/bench/cluster.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <filesystem>
#include <random>

#include "cli/shared/text.h"
#include "common/codec.h"

namespace braid::bench {
namespace {

constexpr std::chrono::seconds kWaitForMoreFailures{1};  // so that hosts with the same fault are named together
constexpr std::chrono::seconds kTimeToEnd{5};            // for the keepers, and for a launcher before each signal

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

std::string listHosts(const std::vector<Host>& hosts) {
  std::string names;
  for (const Host& host : hosts) appendItem(names, host.name);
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

Cluster::Cluster(const Options& options, std::vector<std::string> arguments, const Environment::Variables& environment)
    : hosts_(parseHosts(options.hosts.value_or(""), options.ranksPerHost)),
      starter_(options.launcher,
               options.braidPath.empty() ? std::filesystem::read_symlink("/proc/self/exe").string() : options.braidPath,
               environment, [&](const std::string& program) { return isOnPath(program, environment); }),
      timeout_(options.timeout()),
      place_(options.rendezvous.empty() ? ranks::MeetingPlace{ranks::MeetingPlace::kTold}
                                        : ranks::parseRendezvous(options.rendezvous)) {
  std::error_code removed;
  orders_ = {.ranks = countRanks(hosts_),
             .timeoutNs = std::chrono::nanoseconds(timeout_).count(),
             .directory = std::filesystem::current_path(removed),
             .arguments = std::move(arguments),
             .variables = variablesToForward(environment, options.exports),
             .settings = options.rankSettings};
}

const Host& Cluster::hostOf(int rank) const {
  return *(std::ranges::upper_bound(hosts_, rank, {}, &Host::firstRank) - 1);
}

std::vector<Descriptor> Cluster::start() {
  if (place_.kind == ranks::MeetingPlace::kTold) {
    std::vector<std::string> addresses(hosts_.size());
    std::ranges::transform(hosts_, addresses.begin(), &Host::address);
    place_.hosts = ranks::addressesTowards(addresses);
  }
  deferInterruption();
  launch(hosts_, starter_.collective(), Patience::kFirstFailure);
  if (!std::all_of(sockets_.begin() + 1, sockets_.end(), [](const Descriptor& socket) { return socket.get() >= 0; })) {
    const std::string blame = blameLaunchers();
    const std::string closer = launched_.front().hosts.size() > 1 ? callEachAlone() : "";
    throw std::runtime_error(closer.empty() ? blame : closer);
  }
  for (const Host& host : hosts_) keepers_.emplace_back(std::move(sockets_[orders_.numberOfKeeper(host)]), timeout_);
  std::vector<Descriptor> ranks(orders_.ranks);
  for (int rank = 0; rank < orders_.ranks; ++rank) ranks[rank] = std::move(sockets_[Orders::numberOfRank(rank)]);
  return ranks;
}

// Starts keepers on `hosts`, and leaves the sockets of those that join in `sockets_`.
void Cluster::launch(const std::vector<Host>& hosts, bool together, Patience patience) {
  orders_.job = freshJobName();
  ranks::Reception reception({launcher(), 0, orders_.numberOfKeeper(hosts_.back()) + 1, orders_.job, place_});
  orders_.doors = reception.doors();
  if (together) {
    spawn(hosts);
  } else {
    for (const Host& host : hosts) spawn({host});
  }

  const auto isIn = [&](const Host& host) { return reception.has(orders_.numberOfKeeper(host)); };
  const auto hasEnded = [](Launched& launched) { return launched.process.end().has_value(); };
  const auto isSettled = [&](Launched& launched) {
    return hasEnded(launched) || std::ranges::all_of(launched.hosts, isIn);
  };
  const auto timeIsUp = Clock::now() + timeout_;
  // One more pass when all is settled, for a rank's answer that its keeper's has overtaken.
  bool settled = false;
  for (auto deadline = timeIsUp; !reception.admit() && !settled && Clock::now() < deadline;) {
    throwIfInterrupted();
    const bool failed = std::ranges::any_of(launched_, hasEnded);
    settled = (failed || patience == Patience::kEveryAnswer) && std::ranges::all_of(launched_, isSettled);
    if (failed && patience == Patience::kFirstFailure) {
      deadline = std::min(deadline, Clock::now() + kWaitForMoreFailures);
    }
  }
  timedOut_ = Clock::now() >= timeIsUp;
  sockets_ = reception.takeSockets();
}

void Cluster::spawn(std::vector<Host> hosts) {
  orders_.hosts = hosts;
  const std::vector<std::string> words = starter_.command(orders_);
  launched_.push_back({std::move(hosts), ChildProcess(SIGTERM, [&] { becomeLauncher(words); })});
}

// A host that was merely not in yet when another failed is left out.
std::string Cluster::blameLaunchers() {
  std::string lines;
  for (Launched& launched : launched_) {
    std::vector<Host> absent = launched.hosts;
    std::erase_if(absent, [&](const Host& host) { return joined(host); });
    if (const std::optional<std::string>& end = launched.process.end()) {
      appendItem(
          lines,
          text("{} did not start: {} {}; its own message is above. Check that it gets there without a password, "
               "and that braid is there at the same path as here, or at --braid-path",
               listHosts(absent.empty() ? launched.hosts : absent), starter_.program(), end->empty() ? "exited" : *end),
          "\n");
    } else if (timedOut_ && !absent.empty()) {
      appendItem(lines,
                 text("{} did not join in {:g} s; check that {} gets there and that the way back is open (see "
                      "--rendezvous), or raise --timeout",
                      listHosts(absent), std::chrono::duration<double>(timeout_).count(), starter_.program()),
                 "\n");
    }
  }
  return lines.empty() && timedOut_ ? "not every rank joined in time; raise --timeout" : lines;
}

// One bad host makes mpirun or srun start nothing anywhere, and they need not say which it was.
std::string Cluster::callEachAlone() {
  std::vector<Host> absent = hosts_;
  std::erase_if(absent, [&](const Host& host) { return joined(host); });
  if (absent.size() < 2) return "";
  printError(text("braid bench: {} did not start every host; trying each alone", starter_.program()));
  end();
  launch(absent, false, Patience::kEveryAnswer);
  return blameLaunchers();
}

std::string Cluster::awaitEnd(int rank, Clock::time_point deadline) {
  ranks::Wire& keeper = keepers_[hostOf(rank).index];
  while (!ends_.contains(rank)) {
    if (const std::optional<ranks::Message> message = keeper.receive()) {
      const auto end = codec::decode<RankEnd>(message->body);
      ends_[end.rank] = printable(end.how);
    } else if (keeper.closed()) {
      return "was lost with the process that started it there";
    } else if (Clock::now() >= deadline) {
      return "hangs on its way out";
    } else {
      throwIfInterrupted();
      ranks::waitFor(keeper.fd(), POLLIN, std::chrono::milliseconds(100));
    }
  }
  return ends_[rank];
}

std::string Cluster::end() {
  const bool started = !keepers_.empty();
  std::string lines;
  for (const ranks::Wire& keeper : keepers_) shutdown(keeper.fd(), SHUT_WR);
  const auto deadline = Clock::now() + kTimeToEnd;
  for (size_t host = 0; host < keepers_.size(); ++host) {
    if (ranks::waitFor(keepers_[host].fd(), POLLRDHUP, deadline - Clock::now())) continue;
    appendItem(lines,
               text("host {} does not answer; its ranks end by themselves {:g} s after it last heard from here",
                    hosts_[host].name, 2 * std::chrono::duration<double>(timeout_).count()),
               "\n");
  }
  keepers_.clear();
  sockets_.clear();
  // A launcher whose keepers have ended may still have their last words to pass on.
  endLaunchers(started && lines.empty() ? kTimeToEnd : Clock::duration());
  return lines;
}

// SIGTERM before SIGKILL, since mpirun and srun have their own helpers to end.
void Cluster::endLaunchers(Clock::duration grace) {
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
