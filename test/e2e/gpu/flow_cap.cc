// Caps each TCP flow of a process, as clouds do. It uses TCP's own pacing, which needs no queueing discipline.
//
//   LD_PRELOAD=libflow-cap.so FLOW_CAP_BYTES_PER_S=125000000 COMMAND
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

// Accepted sockets inherit the cap from their listener.
extern "C" __attribute__((visibility("default"))) int socket(int domain, int type, int protocol) noexcept {
  const int fd = static_cast<int>(syscall(SYS_socket, domain, type, protocol));
  const bool tcp = (domain == AF_INET || domain == AF_INET6) && (type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK)) == SOCK_STREAM;
  if (fd < 0 || !tcp) return fd;
  const char* text = std::getenv("FLOW_CAP_BYTES_PER_S");
  const uint64_t rate = text == nullptr ? 0 : std::strtoull(text, nullptr, 10);
  if (rate == 0 || setsockopt(fd, SOL_SOCKET, SO_MAX_PACING_RATE, &rate, sizeof rate) != 0) {
    std::fputs("flow-cap: cannot cap a socket; set FLOW_CAP_BYTES_PER_S to a number above 0\n", stderr);
    std::_Exit(2);  // an uncapped run would pass for a capped one
  }
  return fd;
}
