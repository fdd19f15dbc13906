#include "net/cm/channel.h"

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

std::vector<std::byte> Channel::frameOf(MessageType type, const std::vector<std::byte>& body) {
  codec::Writer frame;
  frame.put(static_cast<uint32_t>(type));
  frame.putList(body);
  return frame.bytes();
}

Task<Channel::Frame> Channel::receiveAny() {
  struct {
    MessageType type;
    uint32_t length;
  } header{};
  co_await readAll(loop_, socket_, std::as_writable_bytes(std::span(&header, 1)), Time::max());
  if (header.length > kMaxHandshakeBytes)
    throw Error(Fault::kRemote, "a handshake message claims {} bytes", header.length);
  Frame frame{header.type, std::vector<std::byte>(header.length)};
  co_await readAll(loop_, socket_, frame.body, Time::max());
  if (frame.type != MessageType::kRefusal) co_return frame;
  const auto refusal = frame.as<Refusal>();
  throw Error(refusal.fault == Fault::kUsage ? Fault::kUsage : Fault::kRemote, "the peer says: {}", refusal.reason);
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
