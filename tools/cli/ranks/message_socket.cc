#include "cli/ranks/message_socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "common/codec.h"

namespace braid::ranks {
namespace {

constexpr size_t kHeaderBytes = 9;  // the body's length, then the kind
constexpr size_t kLargestBody = size_t{64} << 20;

}  // namespace

MessageSocket::MessageSocket(Descriptor socket, Clock::duration timeout) : socket_(std::move(socket)) {
  const timeval limit{std::chrono::ceil<std::chrono::seconds>(timeout).count(), 0};
  setsockopt(fd(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  const int on = 1;
  setsockopt(fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);  // fails harmlessly on a local socket
}

void MessageSocket::send(RankMessage::Kind kind, std::string_view body) {
  const std::string frame = (codec::encode<uint64_t>(body.size()) + static_cast<char>(kind)).append(body);
  for (size_t sent = 0; sent < frame.size() && !closed_;) {
    const ssize_t count = ::send(fd(), frame.data() + sent, frame.size() - sent, MSG_NOSIGNAL);
    if (count >= 0) {
      sent += count;
    } else if (errno != EINTR) {
      closed_ = true;
    }
  }
}

std::optional<RankMessage> MessageSocket::receive() {
  while (true) {
    if (unread_.size() >= kHeaderBytes) {
      const auto length = codec::decode<uint64_t>(std::string_view(unread_).substr(0, kHeaderBytes));
      if (length > kLargestBody) break;
      if (unread_.size() >= kHeaderBytes + length) {
        RankMessage message{static_cast<RankMessage::Kind>(unread_[kHeaderBytes - 1]),
                            unread_.substr(kHeaderBytes, length)};
        unread_.erase(0, kHeaderBytes + length);
        return message;
      }
    }
    char buffer[16384];
    const ssize_t count = recv(fd(), buffer, sizeof buffer, MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
    if (count <= 0) break;
    unread_.append(buffer, count);
  }
  closed_ = true;
  return std::nullopt;
}

std::array<Descriptor, 2> socketPair() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) throwErrno("make a socket pair");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

void raiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

bool waitFor(int fd, short events, Clock::duration limit) {
  pollfd entry{fd, events, 0};
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(limit).count();
  return poll(&entry, 1, static_cast<int>(std::max<int64_t>(milliseconds, 0))) > 0;
}

}  // namespace braid::ranks
