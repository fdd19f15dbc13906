// Opening TCP streams to a peer's listener.
#pragma once

#include "net/cm/channel.h"
#include "net/cm/host.h"

namespace braid {

// Trying the same address again would not help.
struct Rejection : Error {
  using Error::Error;
};

// The route that was tried does not reach the peer.
struct RouteFailure : Error {
  explicit RouteFailure(const Error& error, bool noNeighbour = false) : Error(error), unresolved(noNeighbour) {}

  bool unresolved;  // no neighbour has answered for the address, as happens while many hosts resolve each other at once
};

struct StreamPath {
  tcp::LocalEnd local;
  SocketAddress peer;
};

class Dialer {
 public:
  struct Patience {
    const Time& connectBy;  // it may be brought forward meanwhile
    Time answerBy = Time::max();
    std::chrono::seconds silence = kHandshakeSilence;
    bool redials = true;  // if the listener drops the stream before its Hello
    int retries = 0;
    bool retriesOnlyUnresolved = false;
  };

  struct Winner {
    tcp::Socket socket;
    size_t index = 0;
  };

  Dialer(const Host& host, const tcp::SocketOptions& options, const NcclSettings& nccl, EventLoop& loop, Log& log)
      : host_(host), options_(options), nccl_(nccl), loop_(loop), log_(log) {}

  // The kernel chooses the source address and the way.
  StreamPath pathTo(const SocketAddress& peer) const;

  // Returns a stream that the peer's kernel has taken.
  Task<tcp::Socket> connect(StreamPath path, const Time& deadline);
  // Returns once the peer has admitted it.
  Task<> greet(const tcp::Socket& socket, Hello hello, Time deadline);
  // Does both.
  Task<tcp::Socket> open(StreamPath path, Hello hello, Patience patience);

  // Tries a peer's addresses side by side. Each attempt starts `stagger` after the one before, or as soon as any fails.
  // The first to succeed cancels the others. If none does, the error lists each address with its own.
  Task<Winner> race(std::vector<SocketAddress> addresses, Duration stagger,
                    const std::function<Task<tcp::Socket>(size_t index)>& attempt);

 private:
  Task<tcp::Socket> openOnce(StreamPath path, Hello hello, Patience patience);

  const Host& host_;
  const tcp::SocketOptions& options_;
  const NcclSettings& nccl_;
  EventLoop& loop_;
  Log& log_;
};

}  // namespace braid
