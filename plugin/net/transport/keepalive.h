// A connection keeps a stream to its peer open, which tells each end when the other has gone.
#pragma once

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "common/descriptor.h"
#include "net/transport/transport.h"

namespace braid {

inline Hangup hangupOf(const Descriptor& socket) {
  pollfd state{socket.get(), POLLRDHUP, 0};
  if (::poll(&state, 1, 0) <= 0) return Hangup::kNone;
  return state.revents == POLLRDHUP ? Hangup::kClosed : Hangup::kReset;
}

// Sends a byte on an idle stream, and returns whether the peer's kernel has taken all those before it.
inline bool sendKeepalive(const Descriptor& socket) {
  int unacknowledged = 0;
  const bool holds = ::ioctl(socket.get(), SIOCOUTQ, &unacknowledged) == 0 && unacknowledged == 0;
  return holds && ::send(socket.get(), "?", 1, MSG_NOSIGNAL) == 1;
}

// Closing alone says nothing while a forked child holds a copy of the descriptor.
inline void hangUp(const Descriptor& socket) { ::shutdown(socket.get(), SHUT_WR); }

}  // namespace braid
