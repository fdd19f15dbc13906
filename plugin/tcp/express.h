#pragma once

#include <memory>
#include <vector>

#include "lane/lifeline.h"
#include "lane/mailbox.h"
#include "tcp/socket.h"

namespace braid::tcp {

// The stream for what cannot wait for a worker: adverts and eager messages. The connection's own thread drives it. At
// first it is the handshake's stream. It belongs to a route, and ends with that route's fence.
class Express {
 public:
  Express(Socket socket, uint32_t route, Mailbox& mailbox, size_t inboxBytes)
      : socket_(std::move(socket)),
        route_(route),
        mailbox_(mailbox),
        storage_(std::make_unique_for_overwrite<std::byte[]>(inboxBytes)),
        inbox_(storage_.get(), inboxBytes) {}

  // One system call as a rule. What the kernel doesn't take is copied, for flush().
  void send(std::span<const std::byte> frame, std::span<const std::byte> payload);
  void append(std::span<const std::byte> frame) { outbox_.insert(outbox_.end(), frame.begin(), frame.end()); }

  // True if nothing is left to send.
  bool flush();

  // All bytes that have arrived and are not yet consumed.
  std::span<const std::byte> receive();
  void consume(size_t bytes);

  Hangup hangup();
  bool broken() const { return broken_; }
  const Socket& socket() const { return socket_; }
  uint32_t route() const { return route_; }

 private:
  size_t write(std::span<const iovec> parts);
  void onBreakage(const Breakage& breakage);

  const Socket socket_;
  const uint32_t route_;
  Mailbox& mailbox_;
  std::vector<std::byte> outbox_;
  const std::unique_ptr<std::byte[]> storage_;  // untouched pages cost nothing
  const std::span<std::byte> inbox_;
  size_t inboxFilled_ = 0;
  Hangup ending_ = Hangup::kNone;
  bool broken_ = false;  // for writing
  bool ended_ = false;   // for reading
};

}  // namespace braid::tcp
