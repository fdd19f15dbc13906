#include "net/transport/tcp/socket.h"

#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <thread>
#include <tuple>

#include "common/system.h"

namespace braid::tcp {
namespace {

constexpr int kRetriesForMemory = 20;
constexpr auto kPauseForMemory = std::chrono::milliseconds(1);

constexpr int kRtoMinOption = 45;  // TCP_RTO_MIN_US, from Linux 6.15
constexpr int kShortRtoMicroseconds = 20'000;

class NativeAddress {
 public:
  NativeAddress(const SocketAddress& from, const std::string& interface) {
    if (from.address.isV4()) {
      v4_ = {.sin_family = AF_INET, .sin_port = htons(from.port)};
      std::memcpy(&v4_.sin_addr, &from.address.bytes[12], sizeof v4_.sin_addr);
      return;
    }
    v6_ = {.sin6_family = AF_INET6, .sin6_port = htons(from.port)};
    std::memcpy(&v6_.sin6_addr, from.address.bytes.data(), sizeof v6_.sin6_addr);
    if (from.address.isLinkLocal()) v6_.sin6_scope_id = if_nametoindex(interface.c_str());
  }

  const sockaddr* get() const {
    return isV4() ? reinterpret_cast<const sockaddr*>(&v4_) : reinterpret_cast<const sockaddr*>(&v6_);
  }
  socklen_t size() const { return isV4() ? sizeof v4_ : sizeof v6_; }

 private:
  bool isV4() const { return v4_.sin_family == AF_INET; }

  sockaddr_in v4_{};
  sockaddr_in6 v6_{};
};

Descriptor openSocket(int family, int type) {
  Descriptor fd(::socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd) throwErrno("create a socket");
  return fd;
}

Descriptor openStream(int family, const SocketOptions& options) {
  Descriptor fd = openSocket(family, SOCK_STREAM);
  options.applyTo(fd);
  return fd;
}

void bindTo(const Descriptor& fd, const LocalEnd& source) {
  const NativeAddress local({*source.address, 0}, source.interface);
  if (::bind(fd.get(), local.get(), local.size()) != 0) {
    const int code = errno;
    throw Error(Fault::kSystem, "cannot bind to {} on {}: {}", source.address->toString(), source.interface,
                describeErrno(code));
  }
}

bool bindToDevice(const Descriptor& fd, const LocalEnd& source) {
  return ::setsockopt(fd.get(), SOL_SOCKET, SO_BINDTODEVICE, source.interface.c_str(), source.interface.size()) == 0;
}

SocketAddress addressOf(const Descriptor& fd, decltype(::getsockname)* end = ::getsockname) {
  sockaddr_in6 name{};  // the port lies at the same offset in both families
  socklen_t size = sizeof name;
  if (end(fd.get(), reinterpret_cast<sockaddr*>(&name), &size) != 0) {
    if (errno == ENOTCONN) throw StreamError(errno);
    throwErrno("read a socket's address");
  }
  return {Address::fromSocket(reinterpret_cast<const sockaddr&>(name)), ntohs(name.sin6_port)};
}

// Connecting a datagram socket sends nothing, and shows the kernel's choice of source.
bool isKernelsChoice(const Address& source, const NativeAddress& peer) {
  const Descriptor probe = openSocket(source.family(), SOCK_DGRAM);
  return ::connect(probe.get(), peer.get(), peer.size()) == 0 && addressOf(probe).address == source;
}

bool lacksMemory(int code) { return code == ENOBUFS || code == ENOMEM; }

// Only a full or an empty socket makes an event when it changes, so any other passing refusal is tried again here.
template <typename Call>
size_t transferred(Call call) {
  for (int retries = 0;; ++retries) {
    if (const ssize_t count = call(); count >= 0) return count;
    const int code = errno;
    if (code == EAGAIN) return 0;
    if (code == EINTR) continue;
    if (code == EFAULT) throw Error(Fault::kUsage, "a TCP stream failed: {}", describeErrno(code));
    if (!lacksMemory(code) || retries >= kRetriesForMemory) throw StreamError(code);
    std::this_thread::sleep_for(kPauseForMemory);
  }
}

template <typename Call>
size_t received(Call call) {
  return transferred([&] {
    const ssize_t count = call();
    if (count == 0) throw StreamError(0);
    return count;
  });
}

std::string describeStreamError(int code) {
  if (code == 0) return "the peer closed the stream";
  return text("a TCP stream failed: {}{}", describeErrno(code),
              lacksMemory(code) ? "; check the host's free memory, its cgroup's limit and net.ipv4.tcp_mem" : "");
}

msghdr messageOf(std::span<const iovec> parts) {
  return {.msg_iov = const_cast<iovec*>(parts.data()), .msg_iovlen = parts.size()};
}

bool setCongestionControl(const Descriptor& socket, std::string_view name) {
  return ::setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, name.data(), name.size()) == 0;
}

std::string congestionControlOf(const Descriptor& socket) {
  std::array<char, 17> name{};
  socklen_t size = name.size() - 1;
  ::getsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, name.data(), &size);
  return name.data();
}

}  // namespace

SocketOptions SocketOptions::choose(const Settings& settings, const NcclSettings& nccl) {
  SocketOptions options{nccl.socketSendBuffer, nccl.socketReceiveBuffer};
  const std::string asked = lowercase(settings.tcpCongestion);
  const Descriptor trial(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!trial) throwErrno("create a socket");
  socklen_t size = sizeof options.systemsRtoMin;
  ::getsockopt(trial.get(), IPPROTO_TCP, kRtoMinOption, &options.systemsRtoMin, &size);
  if (asked == "system") return options;
  if (asked == "auto") {
    // BBR paces each stream by a timer, at its last share of a port. On a near path that takes much of a thread, and
    // leaves part of the port idle whenever another stream rests. It also ignores loss, so many streams keep one port
    // overflowing. Any other choice, such as DCTCP, was made for this network and stands.
    if (const std::string name = congestionControlOf(trial); name.starts_with("bbr")) {
      const std::string other = setCongestionControl(trial, "cubic") ? "cubic" : "reno";
      if (setCongestionControl(trial, other) && setCongestionControl(trial, name)) {  // far paths need the way back
        options.systemsBbr = name;
        options.congestionControl = other;
      }
    }
  } else if (setCongestionControl(trial, asked)) {
    options.congestionControl = asked;
  } else {
    throw Error(Fault::kUsage, "BRAID_TCP_CONGESTION='{}' is not allowed: use auto, system, or one of: {}", asked,
                readLine("/proc/sys/net/ipv4/tcp_allowed_congestion_control").value_or("reno"));
  }
  return options;
}

// A loss at the end of a burst waits for the retransmission timer, and the whole collective with it.
void SocketOptions::adaptTo(PathKind path, const Descriptor& socket) const {
  setOption(socket, IPPROTO_TCP, kRtoMinOption,
            path == PathKind::kLossy ? std::min(kShortRtoMicroseconds, systemsRtoMin) : systemsRtoMin);
  // Any third one comes from the routing table, and stands.
  const auto [from, to] =
      path == PathKind::kFar ? std::tie(congestionControl, systemsBbr) : std::tie(systemsBbr, congestionControl);
  if (!systemsBbr.empty() && congestionControlOf(socket) == from) setCongestionControl(socket, to);
}

void SocketOptions::applyTo(const Descriptor& socket) const {
  setOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  if (sendBuffer > 0) setOption(socket, SOL_SOCKET, SO_SNDBUF, sendBuffer);
  if (receiveBuffer > 0) setOption(socket, SOL_SOCKET, SO_RCVBUF, receiveBuffer);
  if (!congestionControl.empty()) setCongestionControl(socket, congestionControl);
}

void setOption(const Descriptor& socket, int level, int name, int value) {
  ::setsockopt(socket.get(), level, name, &value, sizeof value);
}

StreamError::StreamError(int code)
    : Error(Fault::kRemote, "{}", describeStreamError(code)),
      orderly(code == 0 || code == EPIPE),
      outOfMemory(lacksMemory(code)) {}

Socket Socket::listen(const LocalEnd& source, const SocketOptions& options, bool toDevice) {
  Descriptor fd = openStream(source.address->family(), options);
  if (toDevice && !bindToDevice(fd, source)) throwErrno("bind a socket to its interface");
  bindTo(fd, source);
  if (::listen(fd.get(), 16384) != 0) throwErrno("listen");
  return Socket(std::move(fd));
}

Socket Socket::connect(const LocalEnd& source, const SocketAddress& peer, const SocketOptions& options) {
  Socket socket(openStream(peer.address.family(), options));
  const NativeAddress remote(peer, source.interface);
  if (source.address) {
    // The source address alone does not choose the way out. Binding to the device does, but drops replies that come
    // back on another, so it is kept for where it is needed.
    if (!isKernelsChoice(*source.address, remote) && !bindToDevice(socket.fd_, source)) socket.bindingError_ = errno;
    setOption(socket.fd_, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    bindTo(socket.fd_, source);
  }
  if (::connect(socket.fd(), remote.get(), remote.size()) != 0 && errno != EINPROGRESS) socket.earlyError_ = errno;
  return socket;
}

int Socket::connectError() const {
  int code = earlyError_;
  socklen_t size = sizeof code;
  if (code == 0 && ::getsockopt(fd(), SOL_SOCKET, SO_ERROR, &code, &size) != 0) return errno;
  return code;
}

std::optional<Socket> Socket::accept() const {
  Descriptor client(::accept4(fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (client) return Socket(std::move(client));
  // Linux also passes on the errors of a client that has failed while it waited.
  constexpr std::array kPassing{EAGAIN,      EINTR,  ECONNABORTED, EPROTO,      ENETDOWN,
                                ENETUNREACH, ENONET, EHOSTDOWN,    EHOSTUNREACH};
  if (std::ranges::count(kPassing, errno) != 0) return std::nullopt;
  throwErrno("accept a connection");
}

size_t Socket::send(std::span<const iovec> parts) const {
  const msghdr message = messageOf(parts);
  return transferred([&] { return ::sendmsg(fd(), &message, MSG_NOSIGNAL); });
}

size_t Socket::receive(std::span<const iovec> parts) const {
  msghdr message = messageOf(parts);
  return received([&] { return ::recvmsg(fd(), &message, 0); });
}

size_t Socket::send(std::span<const std::byte> bytes) const {
  return transferred([&] { return ::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL); });
}

size_t Socket::receive(std::span<std::byte> bytes) const {
  return received([&] { return ::recv(fd(), bytes.data(), bytes.size(), 0); });
}

size_t Socket::unacknowledged() const {
  int bytes = 0;
  return ::ioctl(fd(), SIOCOUTQ, &bytes) == 0 ? bytes : SIZE_MAX;
}

// Emulators and sandboxes may not know this request. The larger count then errs on the safe side.
size_t Socket::unsent() const {
  int bytes = 0;
  return ::ioctl(fd(), SIOCOUTQNSD, &bytes) == 0 ? bytes : unacknowledged();
}

size_t Socket::segmentBytes() const {
  int bytes = 0;
  socklen_t size = sizeof bytes;
  ::getsockopt(fd(), IPPROTO_TCP, TCP_MAXSEG, &bytes, &size);
  return bytes;
}

void Socket::abort() const {
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  if (::connect(fd(), &nowhere, sizeof nowhere) == 0) return;
  const linger atOnce{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(fd(), SOL_SOCKET, SO_LINGER, &atOnce, sizeof atOnce);
}

void Socket::keepAlive(std::chrono::seconds silence) const {
  const auto seconds = static_cast<int>(silence.count());
  setOption(fd_, SOL_SOCKET, SO_KEEPALIVE, seconds != 0 ? 1 : 0);
  setOption(fd_, IPPROTO_TCP, TCP_USER_TIMEOUT, seconds * 1000);
  if (seconds == 0) return;
  setOption(fd_, IPPROTO_TCP, TCP_KEEPIDLE, std::max(1, seconds / 2));
  setOption(fd_, IPPROTO_TCP, TCP_KEEPINTVL, std::max(1, seconds / 12));
}

SocketAddress Socket::localAddress() const { return addressOf(fd_); }

SocketAddress Socket::peerAddress() const { return addressOf(fd_, ::getpeername); }

}  // namespace braid::tcp
