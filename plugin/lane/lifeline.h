// The handshake's socket stays open for the life of a connection, and tells each end when the other has gone.
#pragma once

#include <poll.h>
#include <sys/socket.h>

#include "base/descriptor.h"

namespace braid {

// One byte, which an idle socket always takes. If the peer has gone, hasHungUp() will tell.
inline void sendConfirmation(const Descriptor& socket) { ::send(socket.get(), "!", 1, MSG_NOSIGNAL); }

inline bool hasHungUp(const Descriptor& socket) {
  pollfd state{socket.get(), POLLRDHUP, 0};
  return ::poll(&state, 1, 0) > 0;
}

// Closing alone says nothing while a forked child holds a copy of the descriptor.
inline void hangUp(const Descriptor& socket) { ::shutdown(socket.get(), SHUT_WR); }

}  // namespace braid
