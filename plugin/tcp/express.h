#pragma once

#include <vector>

#include "tcp/socket.h"

namespace braid::tcp {

// The handshake's stream, kept for what cannot wait for a worker: adverts and eager messages. The connection's own
// thread drives it. Its end is not an error by itself, since the peer may have left with nothing unmet.
class Express {
 public:
  Express(Socket socket, size_t inboxBytes) : socket_(std::move(socket)), inbox_(inboxBytes) {}

  // One system call as a rule. What the kernel doesn't take is copied, for flush().
  void send(std::span<const std::byte> frame, std::span<const std::byte> payload);
  void append(std::span<const std::byte> frame) { outbox_.insert(outbox_.end(), frame.begin(), frame.end()); }

  // True if nothing is left to send.
  bool flush();

  // All bytes that have arrived and are not yet consumed.
  std::span<const std::byte> receive();
  void consume(size_t bytes);

  bool broken() const { return broken_; }
  const Socket& socket() const { return socket_; }

 private:
  size_t write(std::span<const iovec> parts);

  const Socket socket_;
  std::vector<std::byte> outbox_;
  std::vector<std::byte> inbox_;
  size_t inboxFilled_ = 0;
  bool broken_ = false;  // for writing
  bool ended_ = false;   // for reading
};

}  // namespace braid::tcp
