#pragma once

#include <sys/uio.h>

#include <optional>
#include <span>
#include <string>

#include "base/address.h"
#include "base/descriptor.h"
#include "tcp/options.h"

namespace braid::tcp {

// Where a socket lives on this host.
struct Source {
  std::string interface;
  std::optional<Address> address;  // unset: the kernel chooses the address and the way
};

// A non-blocking TCP socket.
class Socket {
 public:
  Socket() = default;

  static Socket listen(const Source& source, const Options& options);

  // Starts to connect. The socket turns writable when connectError() has the outcome.
  static Socket connect(const Source& source, const SocketAddress& peer, const Options& options);
  int connectError() const;

  // Nothing if no client is waiting.
  std::optional<Socket> accept() const;

  // Both return 0 if they would block, and throw when the stream has ended.
  size_t send(std::span<const iovec> parts) const;
  size_t receive(std::span<const iovec> parts) const;
  size_t send(std::span<const std::byte> bytes) const;
  size_t receive(std::span<std::byte> bytes) const;

  // Bytes that the peer's kernel has not acknowledged.
  size_t unacknowledged() const;
  void keepAlive(bool on) const;
  SocketAddress localAddress() const;
  SocketAddress peerAddress() const;

  int fd() const { return fd_.get(); }
  const Descriptor& descriptor() const { return fd_; }
  Descriptor release() { return std::move(fd_); }

 private:
  explicit Socket(Descriptor fd) : fd_(std::move(fd)) {}

  Descriptor fd_;
  int earlyError_ = 0;
};

}  // namespace braid::tcp
