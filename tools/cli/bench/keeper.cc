#include "cli/bench/keeper.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "cli/bench/messages.h"
#include "cli/bench/orders.h"
#include "cli/bench/rank.h"
#include "cli/shared/process.h"
#include "cli/shared/text.h"
#include "common/error.h"

namespace braid::bench {
namespace {

constexpr std::chrono::milliseconds kReapInterval{20};

const Host& ownHost(const Orders& orders, const Environment& environment) {
  if (orders.hosts.size() == 1) return orders.hosts.front();
  const std::string_view node = environment.get("SLURMD_NODENAME");
  const auto host = std::ranges::find(orders.hosts, node, &Host::name);
  if (host != orders.hosts.end()) return *host;
  throw Error(Fault::kUsage, "srun calls this node '{}', which is not in --hosts; use the names that sinfo shows",
              node);
}

// The coordinator never writes to this socket, so its only event is its end. The kernel brings that about when the
// coordinator's host falls silent, and wakes this process for it even if it has been stopped.
void watchForTheEnd(int socket, Clock::duration timeout) {
  const int on = 1;
  const int silenceMs = static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(2 * timeout).count());
  const int probeSeconds = std::clamp(silenceMs / 8000, 1, 60);
  setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &probeSeconds, sizeof probeSeconds);
  setsockopt(socket, IPPROTO_TCP, TCP_KEEPINTVL, &probeSeconds, sizeof probeSeconds);
  setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &silenceMs, sizeof silenceMs);
  fcntl(socket, F_SETOWN, getpid());
  fcntl(socket, F_SETSIG, SIGCONT);
  fcntl(socket, F_SETFL, O_ASYNC);
}

// One for each of the host's ranks, and last the keeper's own.
std::vector<Descriptor> joinCoordinator(const Orders& orders, const Host& host, Clock::duration timeout) {
  std::vector<int> numbers;
  numbers.reserve(host.ranks + 1);
  for (int i = 0; i < host.ranks; ++i) numbers.push_back(Orders::numberOfRank(host.firstRank + i));
  numbers.push_back(orders.numberOfKeeper(host));
  try {
    return ranks::joinThrough(orders.doors, orders.job, numbers, timeout);
  } catch (const std::runtime_error& error) {
    throw Error(Fault::kRemote,
                "host {} {}, where braid bench listened; if it still runs, give it --rendezvous HOST:PORT with an "
                "address that the hosts can reach, or run it on one of them",
                host.name, error.what());
  }
}

}  // namespace

int runKeeper(std::string_view packedOrders) {
  const Orders orders = unpackOrders(packedOrders);
  const Environment environment = Environment::ofProcess();
  const Host& host = ownHost(orders, environment);
  const std::chrono::nanoseconds timeout(orders.timeoutNs);

  RankCommand command{orders.arguments, environment.variables(), orders.settings};
  for (const std::string& variable : orders.variables) {
    const size_t equals = variable.find('=');
    command.environment[variable.substr(0, equals)] = variable.substr(equals + 1);
  }
  std::error_code notShared;
  std::filesystem::current_path(orders.directory, notShared);

  ranks::raiseDescriptorLimit();
  std::vector<Descriptor> sockets = joinCoordinator(orders, host, timeout);
  ranks::Wire line(std::move(sockets.back()), timeout);
  watchForTheEnd(line.fd(), timeout);

  std::vector<ChildProcess> children;  // after `line`, whose closing tells the coordinator that they are gone
  children.reserve(host.ranks);
  for (int i = 0; i < host.ranks; ++i) {
    const Descriptor socket = std::move(sockets[i]);
    children.emplace_back(SIGKILL, [&] { command.execute(host.firstRank + i, orders.ranks, socket); });
  }
  std::vector<bool> told(host.ranks);
  while (!line.closed() && !ranks::waitFor(line.fd(), POLLIN, kReapInterval)) {
    for (int i = 0; i < host.ranks; ++i) {
      const std::optional<std::string>& end = children[i].end();
      if (!end || told[i]) continue;
      line.send(ranks::Message::kStep, encode(RankEnd{host.firstRank + i, *end}));
      told[i] = true;
    }
  }
  for (const ChildProcess& child : children) child.signal(SIGKILL);  // all at once, before any can complain of another
  return 0;
}

}  // namespace braid::bench
