// Opening TCP streams to a listener.
#pragma once

#include "handshake/services.h"

namespace braid {

// A stream that the peer has admitted. `connectBy` may be brought forward meanwhile.
Task<tcp::Socket> openStream(Services& services, tcp::Source source, SocketAddress peer, Greeting greeting,
                             const Time& connectBy, Time answerBy);

struct FirstStream {
  tcp::Socket socket;
  SocketAddress peer;
  std::string interface;  // for a link-local peer
};

// Tries the handle's addresses, each a little after the one before, and takes the first that answers.
Task<FirstStream> reach(Services& services, const Handle& handle);

}  // namespace braid
