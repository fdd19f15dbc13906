#include "ranks/rendezvous.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>
#include <deque>
#include <fstream>
#include <thread>

#include "base/fingerprint.h"
#include "common/text.h"
#include "ranks/codec.h"

namespace braid::ranks {
namespace {

using namespace std::chrono_literals;

constexpr auto kAttemptLimit = 2s;  // for one address: a stranger may accept and then say nothing
constexpr auto kRetryPause = 50ms;
constexpr size_t kSpareCallers = 64;

// The digit is the version of what the ranks go on to say.
std::string banner(const Launch& launch) { return text("braid-bench-1-{:016x}", fingerprint(launch.job)); }
std::string answerPrefix(const Launch& launch) { return "joining " + banner(launch); }

struct Address {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
};

// In the abstract namespace: no interface is involved and nothing is left behind.
Address localAddress(const Launch& launch) {
  const std::string name = text("{}-{}", banner(launch), getuid());
  sockaddr_un local{AF_UNIX, {}};
  name.copy(local.sun_path + 1, name.size());
  Address address;
  std::memcpy(&address.storage, &local, sizeof local);
  address.length = offsetof(sockaddr_un, sun_path) + 1 + name.size();
  return address;
}

std::vector<Address> resolve(const std::string& host, int port, int flags = 0) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  std::vector<Address> addresses;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &list) != 0) return addresses;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    Address& address = addresses.emplace_back();
    std::memcpy(&address.storage, entry->ai_addr, entry->ai_addrlen);
    address.length = entry->ai_addrlen;
  }
  freeaddrinfo(list);
  return addresses;
}

std::vector<std::string> ownAddresses() {
  std::vector<std::string> hosts;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return hosts;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) continue;
    char host[NI_MAXHOST];
    const socklen_t length = entry->ifa_addr->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    if (getnameinfo(entry->ifa_addr, length, host, sizeof host, nullptr, 0, NI_NUMERICHOST) != 0) continue;
    if (std::strchr(host, '%') == nullptr) hosts.emplace_back(host);  // a link-local address means nothing elsewhere
  }
  freeifaddrs(list);
  return hosts;
}

Descriptor openSocket(const Address& address) {
  return Descriptor(socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

// Leaves the reason for a failure in `error`.
Descriptor listenAt(Address address, int& error) {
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
  std::vector<Address> choices = resolve(host == "localhost" ? "127.0.0.1" : host, port, AI_NUMERICHOST);
  if (choices.empty()) {
    for (const char* any : {"::", "0.0.0.0"}) {
      for (const Address& address : resolve(any, port, AI_NUMERICHOST)) choices.push_back(address);
    }
  }
  for (const Address& address : choices) {
    if (Descriptor listener = listenAt(address, error)) return listener;
  }
  return Descriptor();
}

int portOf(const Descriptor& listener) {
  Address address;
  getsockname(listener.get(), address.get(), &address.length);
  return ntohs(reinterpret_cast<sockaddr_in*>(address.get())->sin_port);  // at the same offset for IPv6
}

std::string notePath(const std::string& directory, const Launch& launch) { return directory + "/." + banner(launch); }

std::string describe(const Launch& launch) {
  const MeetingPlace& place = launch.place;
  if (place.kind == MeetingPlace::kLocal) return "this host's local socket";
  if (place.kind == MeetingPlace::kFile) return "an address left in the working or home directory";
  if (place.ports.size() == 1) return text("{} port {}", place.hosts[0], place.ports[0]);
  return text("{} ports {} to {}", place.hosts[0], place.ports.front(), place.ports.back());
}

constexpr const char* kAdvice =
    "add --rendezvous HOST:PORT, with a free port and an address of rank 0 that all can reach";

// Rank 0's listening sockets, and the note that says where they are.
class Reception {
 public:
  explicit Reception(const Launch& launch) {
    const MeetingPlace& place = launch.place;
    int error = EADDRNOTAVAIL;
    std::string note;
    if (place.kind == MeetingPlace::kLocal) {
      keep(listenAt(localAddress(launch), error));
    } else if (place.kind == MeetingPlace::kHost) {
      for (const int port : place.ports) {
        if (keep(listenAt(place.hosts[0], port, error))) break;
      }
    } else {
      for (const std::string& host : place.hosts.empty() ? ownAddresses() : place.hosts) {
        if (keep(listenAt(host, 0, error))) note += text("{} {}\n", host, portOf(listeners_.back()));
      }
    }
    if (listeners_.empty()) {
      throw std::runtime_error(
          text("rank 0 cannot listen on {}: {}; {}", describe(launch), std::strerror(error), kAdvice));
    }
    if (!note.empty()) leave(note, launch);
  }
  Reception(const Reception&) = delete;
  Reception& operator=(const Reception&) = delete;
  ~Reception() {
    if (!notePath_.empty()) unlink(notePath_.c_str());
  }

  const std::vector<Descriptor>& listeners() const { return listeners_; }

 private:
  bool keep(Descriptor listener) {
    if (!listener) return false;
    listeners_.push_back(std::move(listener));
    return true;
  }

  // Readers read the note again at every attempt, so a stale or half-written one costs them only that attempt.
  void leave(const std::string& note, const Launch& launch) {
    for (const std::string& directory : launch.place.directories) {
      const std::string path = notePath(directory, launch);
      unlink(path.c_str());
      const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
      if (file && write(file.get(), note.data(), note.size()) == static_cast<ssize_t>(note.size())) {
        notePath_ = path;
        return;
      }
      if (file) unlink(path.c_str());
    }
    throw std::runtime_error(
        text("rank 0 can write its address to neither the working nor the home directory; {}", kAdvice));
  }

  std::vector<Descriptor> listeners_;
  std::string notePath_;
};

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

std::vector<Address> candidates(const Launch& launch) {
  const MeetingPlace& place = launch.place;
  if (place.kind == MeetingPlace::kLocal) return {localAddress(launch)};
  std::vector<Address> addresses;
  const auto add = [&](const std::vector<Address>& more) {
    addresses.insert(addresses.end(), more.begin(), more.end());
  };
  for (const int port : place.ports) add(resolve(place.hosts[0], port));
  for (const std::string& directory : place.directories) {
    const Descriptor fresh(open(directory.c_str(), O_RDONLY | O_CLOEXEC));  // makes NFS forget that the note was absent
    std::ifstream note(notePath(directory, launch));
    std::string host;
    for (int port = 0; note >> host >> port;) add(resolve(host, port, AI_NUMERICHOST));
  }
  return addresses;
}

Descriptor tryToJoin(const Launch& launch, Address address, Clock::time_point deadline) {
  Descriptor socket = openSocket(address);
  if (connect(socket.get(), address.get(), address.length) != 0 && errno != EINPROGRESS) return Descriptor();
  const std::string expected = banner(launch);
  std::string heard;
  while (heard.size() < expected.size()) {
    if (!waitFor(socket.get(), POLLIN, deadline - Clock::now()) || !readUpTo(socket, heard, expected.size())) break;
  }
  if (heard != expected || !sendText(socket, answerPrefix(launch) + encode(launch.rank))) return Descriptor();
  fcntl(socket.get(), F_SETFL, 0);  // blocking from here on
  return socket;
}

}  // namespace

std::vector<Descriptor> admitRanks(const Launch& launch, Clock::duration timeout) {
  struct Caller {
    Descriptor socket;
    std::string heard;
  };
  const Reception reception(launch);
  const std::string prefix = answerPrefix(launch);
  const size_t answerBytes = prefix.size() + encode(0).size();
  std::deque<Caller> callers;
  std::vector<Descriptor> sockets(launch.ranks);

  const auto deadline = Clock::now() + timeout;
  for (int absent = launch.ranks - 1; Clock::now() < deadline;) {
    std::vector<pollfd> watched;
    for (const Descriptor& listener : reception.listeners()) watched.push_back({listener.get(), POLLIN, 0});
    for (const Caller& caller : callers) watched.push_back({caller.socket.get(), POLLIN, 0});
    poll(watched.data(), watched.size(), kRetryPause.count());

    for (const Descriptor& listener : reception.listeners()) {
      Descriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (socket && sendText(socket, banner(launch))) callers.push_back({std::move(socket)});
    }
    for (Caller& caller : callers) {
      const bool open = readUpTo(caller.socket, caller.heard, answerBytes);
      if (open && caller.heard.size() < answerBytes) continue;
      Descriptor socket = std::move(caller.socket);
      if (!open || !caller.heard.starts_with(prefix)) continue;
      const auto rank = decode<size_t>(caller.heard.substr(prefix.size()));
      if (rank == 0 || rank >= sockets.size() || sockets[rank]) continue;
      sockets[rank] = std::move(socket);
      if (--absent == 0) return sockets;
    }
    std::erase_if(callers, [](const Caller& caller) { return !caller.socket; });
    while (callers.size() > sockets.size() + kSpareCallers) callers.pop_front();
  }

  std::vector<int> absent;
  for (int rank = 1; rank < launch.ranks; ++rank) {
    if (!sockets[rank]) absent.push_back(rank);
  }
  throw std::runtime_error(text("rank {} did not join through {}; raise --timeout, or {}", joined(absent, ", rank "),
                                describe(launch), kAdvice));
}

Descriptor joinRankZero(const Launch& launch, Clock::duration timeout) {
  for (const auto deadline = Clock::now() + timeout; Clock::now() < deadline;) {
    for (const Address& address : candidates(launch)) {
      const auto limit = std::min<Clock::time_point>(deadline, Clock::now() + kAttemptLimit);
      if (Descriptor socket = tryToJoin(launch, address, limit)) return socket;
    }
    std::this_thread::sleep_for(kRetryPause);
  }
  throw std::runtime_error(text("rank {} did not find this job's rank 0 through {}; raise --timeout, or {}",
                                launch.rank, describe(launch), kAdvice));
}

}  // namespace braid::ranks
