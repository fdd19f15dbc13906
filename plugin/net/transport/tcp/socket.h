#pragma once

#include <sys/uio.h>

#include <chrono>
#include <optional>
#include <span>
#include <string>

#include "common/address.h"
#include "common/descriptor.h"
#include "common/error.h"
#include "common/nccl_settings.h"
#include "common/settings.h"
#include "net/transport/path_kind.h"

namespace braid::tcp {

// What every stream is given. Accepted streams inherit it from their listener.
struct SocketOptions {
  // Throws if the kernel refuses the congestion control that was asked for.
  static SocketOptions choose(const Settings& settings, const NcclSettings& nccl);

  void applyTo(const Descriptor& socket) const;
  // A stream starts out fit for PathKind::kNear.
  void adaptTo(PathKind path, const Descriptor& socket) const;

  int sendBuffer = -1;
  int receiveBuffer = -1;
  std::string congestionControl;  // empty: the system's
  std::string systemsBbr;         // its name, if the system's is a BBR that only far paths keep
  int systemsRtoMin = 0;          // microseconds; 0 where the kernel lets no stream change it
};

void setOption(const Descriptor& socket, int level, int name, int value);

// Where a socket lives on this host.
struct LocalEnd {
  std::string interface;
  std::optional<Address> address;  // unset: the kernel chooses the address and the way
};

// A stream has ended or failed, which another may not.
struct StreamError : Error {
  // From the error of a call, or 0 for the end of the stream.
  explicit StreamError(int code);

  // The peer closed it, rather than reset it. A stream says so only the first time that it fails.
  bool orderly;
  // This host lacks memory. The peer knows of no fault.
  bool outOfMemory;
};

// A non-blocking TCP socket.
class Socket {
 public:
  Socket() = default;

  // One that is bound `toDevice` hears only what arrives there, and its streams answer by that device too.
  static Socket listen(const LocalEnd& source, const SocketOptions& options, bool toDevice = false);

  // Starts to connect. The socket turns writable when connectError() has the outcome.
  static Socket connect(const LocalEnd& source, const SocketAddress& peer, const SocketOptions& options);
  int connectError() const;
  // Not 0 if the stream needed binding to its source's interface, and the kernel refused.
  int bindingError() const { return bindingError_; }

  // Nothing if no client is waiting.
  std::optional<Socket> accept() const;

  // Both return 0 if they would block, and throw a StreamError when the stream has ended.
  size_t send(std::span<const iovec> parts) const;
  size_t receive(std::span<const iovec> parts) const;
  size_t send(std::span<const std::byte> bytes) const;
  size_t receive(std::span<std::byte> bytes) const;

  // Bytes that the peer's kernel has not acknowledged.
  size_t unacknowledged() const;
  // Of those, the ones that have not left, as for want of room in its window.
  size_t unsent() const;
  size_t segmentBytes() const;
  // Resets the stream and discards what the kernel holds of it, even if a forked child has the descriptor too.
  void abort() const;

  // Has the kernel end the stream once the peer's host has been silent for about so long. 0: never.
  void keepAlive(std::chrono::seconds silence) const;
  SocketAddress localAddress() const;
  SocketAddress peerAddress() const;

  int fd() const { return fd_.get(); }
  const Descriptor& descriptor() const { return fd_; }
  Descriptor release() { return std::move(fd_); }

 private:
  explicit Socket(Descriptor fd) : fd_(std::move(fd)) {}

  Descriptor fd_;
  int earlyError_ = 0;
  int bindingError_ = 0;
};

}  // namespace braid::tcp
