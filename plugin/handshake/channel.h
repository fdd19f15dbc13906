#pragma once

#include "common/event_loop.h"
#include "handshake/messages.h"
#include "tcp/socket.h"

namespace braid {

// Whole reads and writes for tasks. They never read past what they ask for, since lanes take the stream over.
Task<> writeAll(EventLoop& loop, const tcp::Socket& socket, std::span<const std::byte> bytes);
Task<> readAll(EventLoop& loop, const tcp::Socket& socket, std::span<std::byte> bytes, Time deadline);

// Handshake messages on a stream. A peer that is busy or stopped may take for ever; keep-alives find a dead host.
class Channel {
 public:
  struct Received {
    MessageType type;
    Reader body;
  };

  static constexpr std::chrono::seconds kDeadHostSilence{60};

  // With no `silence`, the socket keeps its own.
  Channel(EventLoop& loop, tcp::Socket socket, std::optional<std::chrono::seconds> silence = kDeadHostSilence)
      : loop_(loop), socket_(std::move(socket)) {
    if (silence) socket_.keepAlive(*silence);
  }

  template <typename Message>
  Task<> send(const Message& message) {
    return sendFrame(frameOf(message));
  }

  // For a short message, on a stream that has no other waiting.
  template <typename Message>
  void sendAtOnce(const Message& message) {
    const std::vector<std::byte> frame = frameOf(message);
    if (socket_.send(frame) != frame.size()) throw Error(Fault::kSystem, "a stream did not take a short message");
  }

  // Throws the peer's Refusal.
  Task<Received> receiveAny();

  template <typename Message>
  Task<Message> receive() {
    Received received = co_await receiveAny();
    if (received.type != Message::kType) throw Error(Fault::kRemote, "a handshake message came out of turn");
    co_return Message::read(received.body);
  }

  // Tells the peer why this end gives up, if the stream takes it at once.
  void refuse(const Error& error) noexcept;

  const tcp::Socket& socket() const { return socket_; }
  tcp::Socket release();

 private:
  struct Header {
    uint32_t type;
    uint32_t length;
  };

  template <typename Message>
  static std::vector<std::byte> frameOf(const Message& message) {
    Writer body;
    message.write(body);
    Writer frame;
    frame.put(static_cast<uint32_t>(Message::kType));
    frame.putList(body.bytes());
    return frame.bytes();
  }

  Task<> sendFrame(std::vector<std::byte> frame);

  EventLoop& loop_;
  tcp::Socket socket_;
};

}  // namespace braid
