#include "cli/ranks/rendezvous.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <thread>

#include "cli/shared/text.h"
#include "common/codec.h"
#include "common/fingerprint.h"

namespace braid::ranks {
namespace {

using namespace std::chrono_literals;

constexpr auto kAttemptLimit = 2s;  // for one address: another program may accept and then say nothing
constexpr auto kRetryPause = 50ms;

// The digit is the version of what the ranks go on to say.
std::string banner(const std::string& job) { return text("braid-bench-3-{:016x}", fingerprint(job)); }
// Not derived from the banner, which every caller hears. The rank follows it.
std::string answerPrefix(const std::string& job) { return text("joining {:016x}", fingerprint("answer " + job)); }

struct RawAddress {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
};

// In the abstract namespace: no interface is involved and nothing is left behind.
RawAddress localAddress(const JobLaunch& launch) {
  const std::string name = text("{}-{}", banner(launch.job), getuid());
  sockaddr_un local{AF_UNIX, {}};
  name.copy(local.sun_path + 1, name.size());
  RawAddress address;
  std::memcpy(&address.storage, &local, sizeof local);
  address.length = offsetof(sockaddr_un, sun_path) + 1 + name.size();
  return address;
}

std::vector<RawAddress> resolve(const std::string& host, int port, int flags = 0) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  std::vector<RawAddress> addresses;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &list) != 0) return addresses;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    RawAddress& address = addresses.emplace_back();
    std::memcpy(&address.storage, entry->ai_addr, entry->ai_addrlen);
    address.length = entry->ai_addrlen;
  }
  freeaddrinfo(list);
  return addresses;
}

// Empty for a link-local address, which means nothing elsewhere.
std::string numericHost(const sockaddr* address) {
  char host[NI_MAXHOST];
  const socklen_t length = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  if (getnameinfo(address, length, host, sizeof host, nullptr, 0, NI_NUMERICHOST) != 0) return "";
  return std::strchr(host, '%') == nullptr ? host : "";
}

// Connecting a datagram socket only looks up the route.
std::string sourceTowards(const std::string& host) {
  for (RawAddress& address : resolve(host, 1)) {
    const Descriptor probe(socket(address.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    RawAddress own;
    if (connect(probe.get(), address.get(), address.length) != 0) continue;
    if (getsockname(probe.get(), own.get(), &own.length) == 0) return numericHost(own.get());
  }
  return "";
}

std::vector<std::string> ownAddresses() {
  std::vector<std::string> hosts;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return hosts;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) continue;
    if (std::string host = numericHost(entry->ifa_addr); !host.empty()) hosts.push_back(std::move(host));
  }
  freeifaddrs(list);
  return hosts;
}

Descriptor openSocket(const RawAddress& address) {
  return Descriptor(socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

// Leaves the reason for a failure in `error`.
Descriptor listenAt(RawAddress address, int& error) {
  Descriptor listener = openSocket(address);
  const int on = 1;
  const int off = 0;
  setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  if (bind(listener.get(), address.get(), address.length) == 0 && listen(listener.get(), kLargestJob) == 0) {
    return listener;
  }
  error = errno;
  return Descriptor();
}

// An address is bound as it is. A name may mean something else here than on other hosts (Debian maps a host's own name
// to 127.0.1.1), so it stands for every interface.
Descriptor listenAt(const std::string& host, int port, int& error) {
  std::vector<RawAddress> choices = resolve(host == "localhost" ? "127.0.0.1" : host, port, AI_NUMERICHOST);
  if (choices.empty()) {
    for (const char* any : {"::", "0.0.0.0"}) {
      for (const RawAddress& address : resolve(any, port, AI_NUMERICHOST)) choices.push_back(address);
    }
  }
  for (const RawAddress& address : choices) {
    if (Descriptor listener = listenAt(address, error)) return listener;
  }
  return Descriptor();
}

int portOf(const Descriptor& listener) {
  RawAddress address;
  getsockname(listener.get(), address.get(), &address.length);
  return ntohs(reinterpret_cast<sockaddr_in*>(address.get())->sin_port);  // at the same offset for IPv6
}

std::string addressFilePath(const std::string& directory, const JobLaunch& launch) {
  return directory + "/." + banner(launch.job);
}

std::string describe(const JobLaunch& launch) {
  const RendezvousPoint& place = launch.place;
  if (place.kind == RendezvousPoint::kLocal) return "this host's local socket";
  if (place.kind == RendezvousPoint::kFile) return "an address left in the working or home directory";
  if (place.kind == RendezvousPoint::kPassed) return "this host's addresses";
  if (place.ports.size() == 1) return text("{} port {}", place.hosts[0], place.ports[0]);
  return text("{} ports {} to {}", place.hosts[0], place.ports.front(), place.ports.back());
}

constexpr const char* kAdvice =
    "add --rendezvous HOST:PORT, with a free port and an address of rank 0 that all can reach";

// Reads what has arrived, up to `size` bytes in all. Returns false if no more can come.
bool readUpTo(const Descriptor& socket, std::string& text, size_t size) {
  std::string more(size - text.size(), '\0');
  const ssize_t count = recv(socket.get(), more.data(), more.size(), MSG_DONTWAIT);
  if (count > 0) text.append(more, 0, count);
  return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

bool sendText(const Descriptor& socket, const std::string& text) {
  return send(socket.get(), text.data(), text.size(), MSG_NOSIGNAL) == static_cast<ssize_t>(text.size());
}

std::vector<RawAddress> candidates(const JobLaunch& launch) {
  const RendezvousPoint& place = launch.place;
  if (place.kind == RendezvousPoint::kLocal) return {localAddress(launch)};
  std::vector<RawAddress> addresses;
  const auto add = [&](const std::vector<RawAddress>& more) {
    addresses.insert(addresses.end(), more.begin(), more.end());
  };
  for (const int port : place.ports) add(resolve(place.hosts[0], port));
  for (const std::string& directory : place.directories) {
    const Descriptor fresh(open(directory.c_str(), O_RDONLY | O_CLOEXEC));  // makes NFS forget that the file was absent
    std::ifstream note(addressFilePath(directory, launch));
    std::string host;
    for (int port = 0; note >> host >> port;) add(resolve(host, port, AI_NUMERICHOST));
  }
  return addresses;
}

// Leaves the reason for a failure in `error`.
Descriptor tryToJoin(const std::string& job, int rank, RawAddress address, Clock::time_point deadline, int& error) {
  deadline = std::min<Clock::time_point>(deadline, Clock::now() + kAttemptLimit);
  Descriptor socket = openSocket(address);
  const auto fail = [&](int code) {
    error = code;
    return Descriptor();
  };
  if (connect(socket.get(), address.get(), address.length) != 0 && errno != EINPROGRESS) return fail(errno);
  const std::string expected = banner(job);
  std::string heard;
  while (heard.size() < expected.size()) {
    if (!waitFor(socket.get(), POLLIN, deadline - Clock::now())) return fail(ETIMEDOUT);
    errno = ECONNRESET;  // stands if the stream merely ends
    if (!readUpTo(socket, heard, expected.size())) return fail(errno);
  }
  if (heard != expected) return fail(EPROTO);
  if (!sendText(socket, answerPrefix(job) + codec::encode<uint64_t>(rank))) return fail(errno);
  fcntl(socket.get(), F_SETFL, 0);  // blocking from here on
  return socket;
}

}  // namespace

RendezvousListener::RendezvousListener(const JobLaunch& launch)
    : launch_(launch), sockets_(launch.ranks), absent_(launch.ranks - 1) {
  const RendezvousPoint& place = launch.place;
  int error = EADDRNOTAVAIL;
  if (place.kind == RendezvousPoint::kLocal) {
    if (Descriptor listener = listenAt(localAddress(launch), error)) listeners_.push_back(std::move(listener));
  } else if (place.kind == RendezvousPoint::kHost) {
    for (const int port : place.ports) {
      if (open(place.hosts[0], port, error)) break;
    }
  } else {
    for (const std::string& host : place.hosts.empty() ? ownAddresses() : place.hosts) open(host, 0, error);
  }
  if (listeners_.empty()) {
    throw std::runtime_error(
        text("rank 0 cannot listen on {}: {}; {}", describe(launch), std::strerror(error), kAdvice));
  }
  if (place.kind == RendezvousPoint::kFile) writeAddressFile();
}

RendezvousListener::~RendezvousListener() {
  if (!addressFile_.empty()) unlink(addressFile_.c_str());
}

bool RendezvousListener::open(const std::string& host, int port, int& error) {
  Descriptor listener = listenAt(host, port, error);
  if (!listener) return false;
  addresses_.push_back({host, portOf(listener)});
  listeners_.push_back(std::move(listener));
  return true;
}

// Readers read the file again at every attempt, so a stale or half-written one costs them only that attempt.
void RendezvousListener::writeAddressFile() {
  std::string note;
  for (const ListenAddress& listening : addresses_) note += text("{} {}\n", listening.host, listening.port);
  for (const std::string& directory : launch_.place.directories) {
    const std::string path = addressFilePath(directory, launch_);
    unlink(path.c_str());
    const Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (file && write(file.get(), note.data(), note.size()) == static_cast<ssize_t>(note.size())) {
      addressFile_ = path;
      return;
    }
    if (file) unlink(path.c_str());
  }
  throw std::runtime_error(
      text("rank 0 can write its address to neither the working nor the home directory; {}", kAdvice));
}

bool RendezvousListener::admit() {
  std::vector<pollfd> watched;
  watched.reserve(listeners_.size() + callers_.size());
  for (const Descriptor& listener : listeners_) watched.push_back({listener.get(), POLLIN, 0});
  for (const PendingCaller& caller : callers_) watched.push_back({caller.socket.get(), POLLIN, 0});
  poll(watched.data(), watched.size(), kRetryPause.count());

  for (PendingCaller& caller : callers_) readAnswer(caller);
  std::erase_if(callers_, [](const PendingCaller& caller) { return !caller.socket; });
  for (const Descriptor& listener : listeners_) {
    Descriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket || !sendText(socket, banner(launch_.job))) continue;
    callers_.push_back({std::move(socket), Clock::now() + kTimeToAnswer});
    if (callers_.size() > absent_ + kSpareCallers) callers_.pop_front();
  }
  return absent_ == 0;
}

// Takes the caller's socket unless it is still to answer.
void RendezvousListener::readAnswer(PendingCaller& caller) {
  const std::string prefix = answerPrefix(launch_.job);
  const size_t answerBytes = prefix.size() + sizeof(uint64_t);
  const bool more = readUpTo(caller.socket, caller.heard, answerBytes);
  if (more && caller.heard.size() < answerBytes && Clock::now() < caller.deadline) return;
  Descriptor socket = std::move(caller.socket);
  if (caller.heard.size() < answerBytes || !caller.heard.starts_with(prefix)) return;
  const auto rank = codec::decode<uint64_t>(caller.heard.substr(prefix.size()));
  if (rank == 0 || rank >= sockets_.size() || sockets_[rank]) return;
  sockets_[rank] = std::move(socket);
  --absent_;
}

std::vector<Descriptor> admitRanks(const JobLaunch& launch, Clock::duration timeout) {
  RendezvousListener listener(launch);
  for (const auto deadline = Clock::now() + timeout; Clock::now() < deadline;) {
    if (listener.admit()) return listener.takeSockets();
  }
  std::vector<int> absent;
  for (int rank = 1; rank < launch.ranks; ++rank) {
    if (!listener.has(rank)) absent.push_back(rank);
  }
  throw std::runtime_error(text("rank {} did not join through {}; raise --timeout, or {}", joined(absent, ", rank "),
                                describe(launch), kAdvice));
}

Descriptor joinRankZero(const JobLaunch& launch, Clock::duration timeout) {
  for (const auto deadline = Clock::now() + timeout; Clock::now() < deadline;) {
    for (const RawAddress& address : candidates(launch)) {
      int ignored = 0;
      if (Descriptor socket = tryToJoin(launch.job, launch.rank, address, deadline, ignored)) return socket;
    }
    std::this_thread::sleep_for(kRetryPause);
  }
  throw std::runtime_error(text("rank {} did not find this job's rank 0 through {}; raise --timeout, or {}",
                                launch.rank, describe(launch), kAdvice));
}

std::vector<std::string> addressesTowards(const std::vector<std::string>& hosts) {
  std::vector<std::string> addresses;
  const auto add = [&](const std::string& address) {
    if (std::ranges::count(addresses, address) == 0) addresses.push_back(address);
  };
  for (const std::string& host : hosts) add(sourceTowards(host));
  if (std::erase(addresses, "") != 0) std::ranges::for_each(ownAddresses(), add);
  return addresses;
}

std::vector<Descriptor> joinThrough(const std::vector<ListenAddress>& addresses, const std::string& job,
                                    const std::vector<int>& ranks, Clock::duration timeout) {
  std::vector<Descriptor> sockets;
  for (const auto deadline = Clock::now() + timeout;; std::this_thread::sleep_for(kRetryPause)) {
    std::string failures;
    bool worthRetrying = false;
    for (const ListenAddress& listening : addresses) {
      int error = 0;
      for (const RawAddress& address : resolve(listening.host, listening.port)) {
        while (Descriptor socket = tryToJoin(job, ranks[sockets.size()], address, deadline, error)) {
          sockets.push_back(std::move(socket));
          if (sockets.size() == ranks.size()) return sockets;
        }
        worthRetrying |= error == ETIMEDOUT || error == ECONNRESET;
      }
      appendItem(failures, text("{} port {} ({})", listening.host, listening.port,
                                error == 0 ? "unknown name" : std::strerror(error)));
    }
    if (!worthRetrying || Clock::now() >= deadline) throw std::runtime_error("cannot reach " + failures);
  }
}

}  // namespace braid::ranks
