// Opening TCP streams to a peer's listener.
#pragma once

#include <set>

#include "net/cm/channel.h"
#include "net/cm/paths.h"

namespace braid {

// How long a packet may go unanswered before other ways are tried beside it, as in RFC 8305's Happy Eyeballs.
inline constexpr Duration kHedgeDelay = std::chrono::milliseconds(15);
// The same for a wait that a busy host could explain, and that more attempts would only lengthen.
inline constexpr Duration kBusyHedgeDelay = std::chrono::milliseconds(500);

// A peer listens before it makes its handle, so a refusal means that it has exited, or is a firewall's and may pass.
inline constexpr Duration kRefusalPatience = std::chrono::seconds(2);

// The path that was tried does not reach the peer.
struct RouteFailure : Error {
  explicit RouteFailure(const Error& error) : Error(error) {}
};

// Something has answered, and turned the stream away. That may be a firewall, unless it speaks Braid's protocol.
struct Rejection : Error {
  Rejection(const Error& error, bool itsByBraid) : Error(error), byBraid(itsByBraid) {}

  bool byBraid;
};

// The two ends have met and cannot agree, so no other path would do better.
struct Disagreement : Error {
  explicit Disagreement(const Error& error) : Error(error) {}
};

class Dialer {
 public:
  struct Winner {
    tcp::Socket socket;
    StreamPath path;
  };
  // It sets `reached` once the peer's kernel has answered.
  using Attempt = std::function<Task<tcp::Socket>(const StreamPath& path, bool& reached)>;
  using Exchange = std::function<Task<>(Channel& channel, const StreamPath& path)>;

  Dialer(const tcp::SocketOptions& options, const NcclSettings& nccl, EventLoop& loop, Log& log)
      : options_(options), nccl_(nccl), loop_(loop), log_(log) {}

  // Returns a stream that the peer's kernel has taken. The deadline may be brought forward meanwhile.
  Task<tcp::Socket> connect(StreamPath path, const Time& deadline);
  // Returns once the peer has admitted it.
  Task<> greet(const tcp::Socket& socket, Hello hello);

  // Tries the first path alone, and hedges with the others. The first attempt to succeed cancels the rest. If none
  // does, the error lists each address with its own.
  Task<Winner> race(std::vector<StreamPath> paths, const Attempt& attempt);
  // Races the whole `exchange`, and repeats it on a path where it breaks off. Reaching the peer takes up to `patience`.
  Task<Winner> reach(std::vector<StreamPath> paths, Duration patience, const Exchange& exchange);

  // It has lost a race for want of an answer, and no stream has reached its address since.
  bool isSilent(const StreamPath& path) const { return silent_.contains(keyOf(path)); }

 private:
  using PathKey = std::pair<Address, Address>;

  static PathKey keyOf(const StreamPath& path) { return {path.peer.address, path.local.address.value_or(Address{})}; }
  Task<tcp::Socket> keepDialing(StreamPath path, Duration patience, const Exchange& exchange, bool& reached);

  const tcp::SocketOptions& options_;
  const NcclSettings& nccl_;
  EventLoop& loop_;
  Log& log_;
  std::set<PathKey> silent_;
};

}  // namespace braid
