#pragma once

#include "common/event_loop.h"
#include "net/cm/messages.h"
#include "net/transport/tcp/socket.h"

namespace braid {

// Whole reads and writes for tasks. They never read past what they ask for, since lanes take the stream over.
Task<> writeAll(EventLoop& loop, const tcp::Socket& socket, std::span<const std::byte> bytes);
Task<> readAll(EventLoop& loop, const tcp::Socket& socket, std::span<std::byte> bytes, Time deadline);

// A peer that is busy or stopped may take for ever to answer. But the kernel ends a stream whose peer's host has been
// silent for this long, since there may be other ways to try. Each one that is `lost` so gives the next more time.
inline constexpr std::chrono::seconds kCallSilence{2};
constexpr std::chrono::seconds silenceAfter(int lost) { return kCallSilence * (1 << std::min(lost, 5)); }

// The connection managers' messages, on a stream.
class Channel {
 public:
  struct Frame {
    MessageType type;
    std::vector<std::byte> body;

    template <typename Message>
    Message as() {
      if (type != Message::kType) throw Error(Fault::kRemote, "a handshake message came out of turn");
      return decodeMessage<Message>(std::move(body));
    }
  };

  Channel(EventLoop& loop, tcp::Socket socket, std::chrono::seconds silence) : loop_(loop), socket_(std::move(socket)) {
    socket_.keepAlive(silence);
  }

  template <typename Message>
  Task<> send(const Message& message) {
    return sendBytes(frameOf(Message::kType, encodeMessage(message)));
  }
  // This is for a short message, on a stream that has no other waiting.
  template <typename Message>
  void sendAtOnce(const Message& message) {
    const std::vector<std::byte> frame = frameOf(Message::kType, encodeMessage(message));
    if (socket_.send(frame) != frame.size()) throw Error(Fault::kSystem, "a stream did not take a short message");
  }

  // Both throw the peer's Refusal.
  Task<Frame> receiveAny();
  template <typename Message>
  Task<Message> receive() {
    Frame frame = co_await receiveAny();
    co_return frame.as<Message>();
  }

  // Tells the peer why this end gives up, if the stream takes it at once.
  void refuse(const Error& error) noexcept;

  const tcp::Socket& socket() const { return socket_; }
  tcp::Socket release();
  void close() { socket_ = {}; }

 private:
  static std::vector<std::byte> frameOf(MessageType type, const std::vector<std::byte>& body);
  Task<> sendBytes(std::vector<std::byte> bytes) { co_await writeAll(loop_, socket_, bytes); }

  EventLoop& loop_;
  tcp::Socket socket_;
};

}  // namespace braid
