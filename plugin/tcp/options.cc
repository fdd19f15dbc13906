#include "tcp/options.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "common/error.h"
#include "common/system.h"

namespace braid::tcp {
namespace {

bool setCongestionControl(const Descriptor& socket, std::string_view name) {
  return ::setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, name.data(), name.size()) == 0;
}

std::string chooseCongestionControl(const std::string& asked) {
  if (asked == "system") return "";
  const Descriptor trial(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!trial) throwErrno("create a socket");
  if (asked != "auto") {
    if (setCongestionControl(trial, asked)) return asked;
    throw Error(Fault::kUsage, "BRAID_TCP_CONGESTION='{}' is not allowed: use auto, system, or one of: {}", asked,
                readLine("/proc/sys/net/ipv4/tcp_allowed_congestion_control").value_or("reno"));
  }
  // BBR paces each stream at a rate that it learnt from a few bursts, and ignores loss. Many such streams on one port
  // overflow its queue. Any other choice, such as DCTCP, was made for this network and stands.
  std::array<char, 17> current{};
  socklen_t size = current.size() - 1;
  ::getsockopt(trial.get(), IPPROTO_TCP, TCP_CONGESTION, current.data(), &size);
  if (!std::string_view(current.data()).starts_with("bbr")) return "";
  return setCongestionControl(trial, "cubic") ? "cubic" : "reno";
}

}  // namespace

Options Options::choose(const Settings& settings, const NcclSettings& nccl) {
  return {nccl.socketSendBuffer, nccl.socketReceiveBuffer, chooseCongestionControl(lowercase(settings.tcpCongestion))};
}

void Options::applyTo(const Descriptor& socket) const {
  setOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  if (sendBuffer > 0) setOption(socket, SOL_SOCKET, SO_SNDBUF, sendBuffer);
  if (receiveBuffer > 0) setOption(socket, SOL_SOCKET, SO_RCVBUF, receiveBuffer);
  if (!congestionControl.empty()) setCongestionControl(socket, congestionControl);
}

void setOption(const Descriptor& socket, int level, int name, int value) {
  ::setsockopt(socket.get(), level, name, &value, sizeof value);
}

}  // namespace braid::tcp
