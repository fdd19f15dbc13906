// Only the kernel's header has these fields, and it clashes with glibc's.
#include "tcp/pulse.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cstddef>

namespace braid::tcp {
namespace {

// As after a reset, which discards what was not acknowledged.
constexpr uint8_t kStateClosed = 7;

}  // namespace

Pulse pulseOf(const Descriptor& socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  if (::getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return {};
  const bool knowsWindow = size > offsetof(tcp_info, tcpi_snd_wnd);  // from Linux 5.4
  const bool windowIsShut = info.tcpi_unacked == 0 ? !knowsWindow || info.tcpi_snd_wnd < info.tcpi_snd_mss
                                                   : knowsWindow && info.tcpi_snd_wnd == 0;
  const bool holdsBytes = info.tcpi_unacked != 0 || info.tcpi_notsent_bytes != 0;
  return {.acknowledged = static_cast<uint32_t>(info.tcpi_bytes_acked) + info.tcpi_delivered,
          .waiting = info.tcpi_state == kStateClosed || (holdsBytes && (!windowIsShut || info.tcpi_probes > 1))};
}

}  // namespace braid::tcp
