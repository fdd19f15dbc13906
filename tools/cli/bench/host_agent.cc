#include "cli/bench/host_agent.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <filesystem>

#include "cli/bench/messages.h"
#include "cli/bench/rank.h"
#include "cli/shared/process.h"
#include "cli/shared/text.h"
#include "common/codec.h"
#include "common/error.h"

namespace braid::bench {
namespace {

constexpr std::chrono::milliseconds kReapInterval{20};

const HostEntry& ownHost(const AgentConfig& config, const Environment& environment) {
  if (config.hosts.size() == 1) return config.hosts.front();
  const std::string_view node = environment.get("SLURMD_NODENAME");
  const auto host = std::ranges::find(config.hosts, node, &HostEntry::name);
  if (host != config.hosts.end()) return *host;
  throw Error(Fault::kUsage, "srun calls this node '{}', which is not in --hosts; use the names that sinfo shows",
              node);
}

// The coordinator never writes to this socket, so its only event is its end. The kernel brings that about when the
// coordinator's host falls silent, and wakes this process for it even if it has been stopped.
void watchForClose(int socket, Clock::duration timeout) {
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

// One for each of the host's ranks, and last the agent's own.
std::vector<Descriptor> joinCoordinator(const AgentConfig& config, const HostEntry& host, Clock::duration timeout) {
  std::vector<int> numbers;
  numbers.reserve(host.ranks + 1);
  for (int i = 0; i < host.ranks; ++i) numbers.push_back(AgentConfig::numberOfRank(host.firstRank + i));
  numbers.push_back(config.numberOfAgent(host));
  try {
    return ranks::joinThrough(config.addresses, config.job, numbers, timeout);
  } catch (const std::runtime_error& error) {
    throw Error(Fault::kRemote,
                "host {} {}, where braid bench listened; if it still runs, give it --rendezvous HOST:PORT with an "
                "address that the hosts can reach, or run it on one of them",
                host.name, error.what());
  }
}

}  // namespace

std::string packConfig(const AgentConfig& config) {
  std::string word;
  for (const uint8_t byte : codec::encode(std::string(BRAID_VERSION)) + codec::encode(config)) {
    word += text("{:02x}", byte);
  }
  return word;
}

AgentConfig unpackConfig(std::string_view word) {
  std::string bytes;
  for (; !word.empty(); word.remove_prefix(2)) {
    uint8_t byte = 0;
    if (word.size() < 2 || std::from_chars(word.data(), word.data() + 2, byte, 16).ptr != word.data() + 2) {
      throw Error(Fault::kUsage, "--as-agent is for braid's own use; give --hosts instead");
    }
    bytes += static_cast<char>(byte);
  }
  const auto version = codec::decode<std::string>(bytes);
  if (version != BRAID_VERSION) {
    throw Error(Fault::kUsage, "this host has Braid {}, not {}; install one version on all hosts", BRAID_VERSION,
                version);
  }
  return codec::decode<AgentConfig>(bytes.substr(codec::encode(version).size()));
}

std::vector<std::string> variablesToForward(const Environment::Variables& environment,
                                            const std::vector<std::string>& exports) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment) {
    if (name.starts_with("NCCL_") || name.starts_with("BRAID_") || name == "LD_LIBRARY_PATH") {
      variables.push_back(text("{}={}", name, value));
    }
  }
  for (const std::string& entry : exports) {
    if (const auto own = environment.find(entry); own != environment.end()) {
      variables.push_back(text("{}={}", entry, own->second));
    } else if (entry.find('=') != std::string::npos && entry[0] != '=') {
      variables.push_back(entry);
    } else {
      throw Error(Fault::kUsage, "-x: '{}' is not a variable that is set here; export it, or write NAME=VALUE", entry);
    }
  }
  return variables;
}

int runHostAgent(std::string_view packedConfig) {
  const AgentConfig config = unpackConfig(packedConfig);
  const Environment environment = Environment::ofProcess();
  const HostEntry& host = ownHost(config, environment);
  const std::chrono::nanoseconds timeout(config.timeoutNs);

  RankCommand command{config.arguments, environment.variables(), config.settings};
  for (const std::string& variable : config.variables) {
    const size_t equals = variable.find('=');
    command.environment[variable.substr(0, equals)] = variable.substr(equals + 1);
  }
  std::error_code notShared;
  std::filesystem::current_path(config.directory, notShared);

  ranks::raiseDescriptorLimit();
  std::vector<Descriptor> sockets = joinCoordinator(config, host, timeout);
  ranks::MessageSocket control(std::move(sockets.back()), timeout);
  watchForClose(control.fd(), timeout);

  std::vector<ChildProcess> children;  // after `line`, whose closing tells the coordinator that they are gone
  children.reserve(host.ranks);
  for (int i = 0; i < host.ranks; ++i) {
    const Descriptor socket = std::move(sockets[i]);
    children.emplace_back(SIGKILL, [&] { command.execute(host.firstRank + i, config.ranks, socket); });
  }
  std::vector<bool> told(host.ranks);
  while (!control.closed() && !ranks::waitFor(control.fd(), POLLIN, kReapInterval)) {
    for (int i = 0; i < host.ranks; ++i) {
      const std::optional<std::string>& end = children[i].end();
      if (!end || told[i]) continue;
      control.send(ranks::RankMessage::kStep, encode(RankEnd{host.firstRank + i, *end}));
      told[i] = true;
    }
  }
  for (const ChildProcess& child : children) child.signal(SIGKILL);  // all at once, before any can complain of another
  return 0;
}

}  // namespace braid::bench
