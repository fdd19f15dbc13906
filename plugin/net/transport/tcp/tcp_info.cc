#include "net/transport/tcp/tcp_info.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstddef>
#include <utility>

namespace braid::tcp {
namespace {

// A reset leaves a stream in this state, and discards what was not acknowledged.
constexpr uint8_t kStateClosed = 7;

// Returns by how much.
int64_t raise(int64_t& most, int64_t value) {
  const int64_t rise = std::max<int64_t>(value - most, 0);
  most += rise;
  return rise;
}

// With the bytes of it that this kernel knows. The rest is 0.
std::pair<tcp_info, socklen_t> infoOf(const Descriptor& socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  const bool known = ::getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size) == 0;
  return {info, known ? size : 0};
}

}  // namespace

AckProgress::OfLane progressOf(const Descriptor& socket) {
  const auto [info, size] = infoOf(socket);
  const bool knowsWindow = size > offsetof(tcp_info, tcpi_snd_wnd);  // from Linux 5.4
  const bool windowIsShut = info.tcpi_unacked == 0 ? !knowsWindow || info.tcpi_snd_wnd < info.tcpi_snd_mss
                                                   : knowsWindow && info.tcpi_snd_wnd == 0;
  const bool holdsBytes = info.tcpi_unacked != 0 || info.tcpi_notsent_bytes != 0;
  return {.acknowledged = static_cast<uint32_t>(info.tcpi_bytes_acked) + info.tcpi_delivered,
          .waiting = info.tcpi_state == kStateClosed || (holdsBytes && (!windowIsShut || info.tcpi_probes > 1)),
          .longestRtt = std::chrono::microseconds(info.tcpi_rtt + 4 * uint64_t{info.tcpi_rttvar})};
}

uint32_t peersWindowOf(const Descriptor& socket) { return infoOf(socket).first.tcpi_snd_wnd; }

Duration leastRttOf(const Descriptor& socket) { return std::chrono::microseconds(infoOf(socket).first.tcpi_min_rtt); }

// Reordering and late acknowledgements also make TCP send again, and the peer reports those as duplicates. A busy one
// may take any time over that, but does so before it acknowledges what was sent later.
bool LossDetector::resentForLoss(const Counts& counts) {
  if (counts.bytesAcknowledged <= judgeAfter_) return false;
  const int64_t lost = raise(lost_, resent_ - counts.duplicates);
  const int64_t judged = std::exchange(toJudge_, raise(resent_, counts.resent));
  if (toJudge_ != 0) judgeAfter_ = counts.bytesAcknowledged + counts.bytesInFlight;
  // Now and then a report is missed. An overflow drops several packets, and makes up most of what is sent again.
  return lost > std::max<int64_t>(1, judged / 2);
}

bool LossDetector::sawLoss(const Descriptor& socket) {
  const auto [info, size] = infoOf(socket);
  if (size < offsetof(tcp_info, tcpi_reord_seen) || info.tcpi_state == kStateClosed) return false;

  // With nothing in flight to clock it, what the interface's queue refused would wait 200 ms. This option retries now.
  if (info.tcpi_unacked == 0 && info.tcpi_notsent_bytes != 0) {
    const int on = 1;
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  }

  const int64_t inFlight = int64_t{info.tcpi_unacked} * info.tcpi_snd_mss;
  const bool lost = resentForLoss(
      {static_cast<int64_t>(info.tcpi_bytes_acked), inFlight, info.tcpi_total_retrans, info.tcpi_dsack_dups});

  // What the interface's queue refused counts as sent, and is then sent once more as if it were new.
  const auto unaccounted = static_cast<int64_t>(info.tcpi_bytes_sent - info.tcpi_bytes_retrans - info.tcpi_bytes_acked);
  return raise(refused_, unaccounted - inFlight) != 0 || lost;
}

}  // namespace braid::tcp
