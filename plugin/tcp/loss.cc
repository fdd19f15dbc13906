// Apart from the other socket calls, because only the kernel's header has this field, and it clashes with glibc's.
#include "tcp/loss.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

namespace braid::tcp {

uint32_t segmentsOutOfOrder(const Descriptor& socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  ::getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
  return info.tcpi_rcv_ooopack;
}

}  // namespace braid::tcp
