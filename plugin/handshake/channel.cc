#include "handshake/channel.h"

namespace braid {
namespace {

constexpr uint32_t kMaxHandshakeBytes = 256 << 10;

}  // namespace

Task<> writeAll(EventLoop& loop, const tcp::Socket& socket, std::span<const std::byte> bytes) {
  while (!(bytes = bytes.subspan(socket.send(bytes))).empty()) co_await loop.writable(socket.fd(), Time::max());
}

Task<> readAll(EventLoop& loop, const tcp::Socket& socket, std::span<std::byte> bytes, Time deadline) {
  while (!bytes.empty()) {
    const size_t count = socket.receive(bytes);
    bytes = bytes.subspan(count);
    if (count != 0) continue;
    const bool ready = co_await loop.readable(socket.fd(), deadline);
    if (!ready) throw Error(Fault::kRemote, "no answer came");
  }
}

Task<> Channel::sendFrame(std::vector<std::byte> frame) { co_await writeAll(loop_, socket_, frame); }

Task<Channel::Received> Channel::receiveAny() {
  Header header{};
  co_await readAll(loop_, socket_, std::as_writable_bytes(std::span(&header, 1)), Time::max());
  if (header.length > kMaxHandshakeBytes) {
    throw Error(Fault::kRemote, "a handshake message claims {} bytes", header.length);
  }
  std::vector<std::byte> body(header.length);
  co_await readAll(loop_, socket_, body, Time::max());
  Received received{static_cast<MessageType>(header.type), Reader(std::move(body))};
  if (received.type == MessageType::kRefusal) {
    const Refusal refusal = Refusal::read(received.body);
    throw Error(refusal.fault == Fault::kUsage ? Fault::kUsage : Fault::kRemote, "the peer says: {}", refusal.reason);
  }
  co_return received;
}

void Channel::refuse(const Error& error) noexcept {
  try {
    sendAtOnce(Refusal{error.fault(), error.what()});
  } catch (const std::exception&) {
    return;  // the peer has gone, and needs no reason
  }
}

tcp::Socket Channel::release() {
  socket_.keepAlive({});
  return std::move(socket_);
}

}  // namespace braid
