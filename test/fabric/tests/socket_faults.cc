#include "socket_faults.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/error.h"

namespace braid::fabric {
namespace {

// Descriptors are given out from the lowest up, so so many closed ones in a row are the end.
constexpr int kLongestGap = 24;

template <typename Visit>
void forEachDescriptor(Visit visit) {
  for (int fd = 0, gap = 0; gap < kLongestGap; ++fd) {
    gap = fcntl(fd, F_GETFD) < 0 ? gap + 1 : 0;
    if (gap == 0) visit(fd);
  }
}

}  // namespace

size_t countDescriptors() {
  size_t count = 0;
  forEachDescriptor([&](int /*fd*/) { ++count; });
  return count;
}

std::vector<int> listStreams() {
  std::vector<int> streams;
  forEachDescriptor([&](int fd) {
    sockaddr_in peer{};
    socklen_t size = sizeof peer;
    const bool connected = fd > STDERR_FILENO && getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size) == 0;
    if (connected && peer.sin_family == AF_INET && ntohl(peer.sin_addr.s_addr) == INADDR_LOOPBACK)
      streams.push_back(fd);
  });
  return streams;
}

void resetStream(int socket) {
  if (int unread = 0; ioctl(socket, FIONREAD, &unread) != 0 || unread == 0) abortStream(socket);
}

void abortStream(int socket) {
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  if (connect(socket, &nowhere, sizeof nowhere) != 0) throwErrno("reset a stream");
}

void deafenStream(int socket) {
  sock_filter dropAll = BPF_STMT(BPF_RET | BPF_K, 0);
  const sock_fprog program{1, &dropAll};
  if (setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) != 0) throwErrno("deafen a stream");
}

}  // namespace braid::fabric
