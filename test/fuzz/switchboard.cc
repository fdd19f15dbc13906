#include "switchboard.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "target.h"

namespace braid::fuzz {
namespace {

Switchboard* board = nullptr;

Switchboard::Line& lineOf(int fd) {
  require(board != nullptr, "a target that uses sockets has a switchboard");
  return board->lines[fd];
}

int failWith(int code) {
  errno = code;
  return -1;
}

int giveAddress(int fd, sockaddr* address, socklen_t* size) {
  const sockaddr_in loopback{AF_INET, htons(lineOf(fd).port), {htonl(INADDR_LOOPBACK)}};
  std::memcpy(address, &loopback, *size = sizeof loopback);
  return 0;
}

}  // namespace

Switchboard::Switchboard() { board = this; }
Switchboard::~Switchboard() { board = nullptr; }

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
extern "C" {

ssize_t __real_send(int fd, const void* data, size_t size, int flags);

int __wrap_socket(int /*family*/, int type, int /*protocol*/) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0) return -1;
  Switchboard::Line& line = lineOf(ends[0]);
  line = {.farEnd = Descriptor(ends[1]),
          .port = ++board->lastPort,
          .isStream = (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM};
  return ends[0];
}

int __wrap_bind(int /*fd*/, const sockaddr* /*address*/, socklen_t /*size*/) { return 0; }

int __wrap_listen(int fd, int /*backlog*/) {
  lineOf(fd).listens = true;
  return 0;
}

int __wrap_connect(int fd, const sockaddr* address, socklen_t /*size*/) {
  if (address->sa_family == AF_UNSPEC) return ::shutdown(fd, SHUT_RDWR);
  Switchboard::Line& caller = lineOf(fd);
  if (!caller.isStream) return 0;
  const auto* peer = reinterpret_cast<const sockaddr_in*>(address);
  if (address->sa_family != AF_INET || peer->sin_addr.s_addr != htonl(INADDR_LOOPBACK)) return failWith(ENETUNREACH);
  for (auto& entry : board->lines) {
    Switchboard::Line& line = entry.second;
    if (!line.listens || line.port != ntohs(peer->sin_port)) continue;
    if (__real_send(line.farEnd.get(), "r", 1, MSG_NOSIGNAL) != 1) break;
    line.callers.push_back(std::move(caller.farEnd));
    return 0;
  }
  return failWith(ECONNREFUSED);
}

int __wrap_accept4(int fd, sockaddr* /*address*/, socklen_t* /*size*/, int /*flags*/) {
  if (char ring = 0; ::recv(fd, &ring, 1, 0) != 1) return failWith(EAGAIN);
  std::deque<Descriptor>& callers = lineOf(fd).callers;
  const int accepted = ::dup(callers.front().get());
  callers.pop_front();
  lineOf(accepted) = {};
  return accepted;
}

int __wrap_getsockname(int fd, sockaddr* address, socklen_t* size) { return giveAddress(fd, address, size); }
int __wrap_getpeername(int fd, sockaddr* address, socklen_t* size) { return giveAddress(fd, address, size); }

ssize_t __wrap_send(int fd, const void* data, size_t size, int flags) {
  if (board == nullptr || !board->onSend) return __real_send(fd, data, size, flags);
  std::string bytes(static_cast<const char*>(data), size);
  board->onSend(fd, bytes);
  return __real_send(fd, bytes.data(), bytes.size(), flags) < 0 ? -1 : static_cast<ssize_t>(size);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace braid::fuzz
