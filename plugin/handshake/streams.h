// Opening TCP streams to a listener.
#pragma once

#include "handshake/services.h"

namespace braid {

// Trying the same address again would not help.
struct Rejection : Error {
  using Error::Error;
};

// No neighbour has answered for the address, as happens while many hosts resolve each other at once.
struct Unresolved : Error {
  using Error::Error;
};

// One way to the peer's listener.
struct Way {
  tcp::Source source;
  SocketAddress peer;
};

// From wherever the kernel chooses.
Way wayTo(const Host& host, const SocketAddress& peer);

// A stream that the peer's kernel has taken. `connectBy` may be brought forward meanwhile.
Task<tcp::Socket> connectStream(Services& services, Way way, const Time& connectBy);
// Returns once the peer has admitted it.
Task<> greet(Services& services, const tcp::Socket& socket, Greeting greeting, Time answerBy);
// Both.
Task<tcp::Socket> openStream(Services& services, Way way, Greeting greeting, const Time& connectBy, Time answerBy);

// The same on a further rail, which may well be wired so that it never reaches the peer. It retries only briefly.
Task<tcp::Socket> openLane(Services& services, Way way, Greeting greeting, const Time& connectBy, Time answerBy);

struct FirstStream {
  tcp::Socket socket;
  Way way;
};

// Tries the handle's addresses, each a little after the one before, and takes the first that answers.
Task<FirstStream> reach(Services& services, const Handle& handle);

}  // namespace braid
