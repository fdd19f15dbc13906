// The handshake's socket stays open for the life of a connection, and tells each end when the other has gone.
#pragma once

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "common/descriptor.h"

namespace braid {

enum class Hangup {
  kNone,
  kReset,  // which a fence, a firewall or the peer's death may each have done
  kClosed,
};

// One byte, which an idle socket always takes. If the peer has gone, hangupOf() will tell.
inline void sendConfirmation(const Descriptor& socket) { ::send(socket.get(), "!", 1, MSG_NOSIGNAL); }

inline Hangup hangupOf(const Descriptor& socket) {
  pollfd state{socket.get(), POLLRDHUP, 0};
  if (::poll(&state, 1, 0) <= 0) return Hangup::kNone;
  return state.revents == POLLRDHUP ? Hangup::kClosed : Hangup::kReset;
}

// Sends a byte, and returns whether the peer's kernel has taken all those before it.
inline bool tug(const Descriptor& socket) {
  int unacknowledged = 0;
  const bool holds = ::ioctl(socket.get(), SIOCOUTQ, &unacknowledged) == 0 && unacknowledged == 0;
  return holds && ::send(socket.get(), "?", 1, MSG_NOSIGNAL) == 1;
}

// Closing alone says nothing while a forked child holds a copy of the descriptor.
inline void hangUp(const Descriptor& socket) { ::shutdown(socket.get(), SHUT_WR); }

}  // namespace braid
