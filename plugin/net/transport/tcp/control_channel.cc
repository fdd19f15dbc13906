#include "net/transport/tcp/control_channel.h"

#include "net/transport/keepalive.h"

namespace braid::tcp {
namespace {

// The smallest default receive window holds this much, so it reaches the peer's kernel even if nobody reads there.
constexpr uint32_t kSurelyTakenBytes = 60 << 10;
// After so many eager messages in a row, the receiver is told to hold its CTS messages. Ending that costs a round trip,
// which traffic of mixed sizes should not keep paying.
constexpr uint32_t kStreakToHoldCts = 4;

iovec partOf(std::span<const std::byte> bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }

}  // namespace

void ControlChannel::attach(const LaneId& id, Socket socket) {
  if (stream_) abort();
  stream_ = BufferedSocket{std::move(socket), id, std::make_unique_for_overwrite<std::byte[]>(inboxBytes())};
  streak_ = 0;
  expectsEager_ = false;
  ctsEnd_.reset();
  window_.forEachPart([&](std::span<const std::byte> part) { append(part); });
  flush();
}

void ControlChannel::onQuiesce(uint32_t route) {
  eagerIsSafe();  // while the stream can still tell: a peer that has had all may be leaving
  expectsEager_ = false;
  if (socketOn(route) != nullptr) abort();
}

void ControlChannel::abort() {
  stream_->socket.abort();
  stream_.reset();
  confirmedMessages_.reset();  // the last confirmation may be lost with it
}

void ControlChannel::halt() {
  if (stream_) hangUp(stream_->socket.descriptor());
}

// A write of ours to a stream that the peer has closed resets it too, but with another error.
Hangup ControlChannel::hangup() {
  if (!stream_) return Hangup::kNone;
  if (stream_->ending != Hangup::kNone) return stream_->ending;
  const Hangup seen = hangupOf(stream_->socket.descriptor());
  if (seen != Hangup::kReset) return seen;
  const int code = stream_->socket.connectError();
  onError(StreamError(code != 0 ? code : ECONNRESET));
  return stream_->ending;
}

// The sender.

Sequence ControlChannel::receiveCts(Sequence next, Sequence limit, CtsTable& table) {
  flush();
  const Sequence first = next;
  auto bytes = receive();
  for (CtsFrame frame{}; peek(bytes, frame); bytes = bytes.subspan(sizeof frame), stream_->consumed += sizeof frame) {
    const Sequence buffer = widen(frame.number, next);
    if (frame.kind == CtsFrame::kEagerPlaced) {
      window_.onPlaced(frame.number);
    } else if (frame.kind != CtsFrame::kCts || buffer > next) {
      throw Error(Fault::kRemote, "the peer sent a malformed CTS");
    } else if (buffer == limit) {
      if (first == limit) throw Error(Fault::kRemote, "the peer sent a CTS for too many buffers");
      break;
    } else if (buffer == next) {
      table[next++ % kMaxMessages] = {.capacity = frame.capacity, .tag = frame.tag, .credit = frame.credit};
    }
  }
  return next;
}

void ControlChannel::requestCts() {
  if (std::exchange(streak_, 0) == kStreakToHoldCts && stream_)
    send(bytesOf(EagerFrame{.kind = EagerFrame::kSlicesFollow}), {});
}

// A slice's CTS and acknowledgement are dearer than an eager message's two copies, even above the usual limit. There
// slices still win where there are routes to weigh, and once the wire falls behind. A user who has lowered the limit
// wants no large ones.
bool ControlChannel::sendEager(const EagerMessage& message) {
  const size_t size = message.payload.size();
  const bool fits = size <= eagerLimit_ || (size <= kMaxLargeEagerBytes && eagerLimit_ == kMaxEagerBytes &&
                                            std::has_single_bit(openRoutes) && busyRoutes == 0 && eagerIsSafe());
  if (!fits || !stream_ || !window_.hasRoomFor(message)) return false;
  if (busyRoutes == 0 && streak_ < kStreakToHoldCts) ++streak_;
  EagerFrame frame = window_.frameFor(message);
  if (streak_ == kStreakToHoldCts) frame.kind = EagerFrame::kMessageOfMany;
  send(bytesOf(frame), message.payload);
  if (stream_->writeFailed) return false;
  window_.keep(message);
  safe_ = safe_ && window_.bytes() <= kSurelyTakenBytes;
  return true;
}

// What has left the kernel was within the peer's window.
bool ControlChannel::eagerIsSafe() {
  safe_ = safe_ || (stream_ && flush() && !stream_->writeFailed && stream_->socket.unsent() == 0);
  return safe_;
}

bool ControlChannel::eagerHasReached(EagerStage stage) {
  if (stage == EagerStage::kSafe) return eagerIsSafe();
  if (!stream_ || stream_->writeFailed) return window_.empty();
  if (stage == EagerStage::kWritten) return flush();
  return window_.empty() || (flush() && stream_->socket.unacknowledged() == 0);
}

// The receiver.

// A frame costs far more than a doorbell, so the CTS messages of receives that are posted in a row go as one.
Sequence ControlChannel::sendCts(Sequence first, bool urgent) {
  for (Sequence buffer = first; buffer != buffers_->next; ++buffer) {
    const Cts cts = buffers_->ctsFor(buffer);
    append(bytesOf(CtsFrame{CtsFrame::kCts, cts.credit, static_cast<uint32_t>(buffer), cts.capacity, cts.tag}));
    holdsNeededCts_ |= eagerLimit_ == 0 || cts.capacity > eagerLimit_;
  }
  ctsEnd_ = buffers_->next;
  if (urgent) confirm(urgent);
  return buffers_->next;
}

// Sends the CTS messages that are held, and gives the sender's eager window back. That can wait until half of the
// window is used, unless the sender needs a CTS. It never overtakes the CTS of a buffer that it counts, so a sender
// lacks those of at most a window of filled buffers.
void ControlChannel::confirm(bool urgent) {
  const bool due = urgent || (holdsNeededCts_ && !expectsEager_) || !confirmedMessages_ ||
                   buffers_->eagerPlaced - *confirmedMessages_ >= kEagerWindowMessages / 2 ||
                   buffers_->eagerBytes - confirmedBytes_ >= (kEagerWindowBytes - kMaxLargeEagerBytes) / 2;
  if (!due || ctsEnd_ != buffers_->next) return;
  confirmedBytes_ = buffers_->eagerBytes;
  if (std::exchange(confirmedMessages_, buffers_->eagerPlaced) != buffers_->eagerPlaced)
    append(bytesOf(CtsFrame{.kind = CtsFrame::kEagerPlaced, .number = buffers_->eagerPlaced}));
  holdsNeededCts_ = !flush();
  if (holdsNeededCts_) events_.wake();
}

void ControlChannel::poll(Completions& completions) {
  confirm(/*urgent=*/false);  // first, since the rest of a poll may copy for a long time
  const auto bytes = receive();
  size_t& used = stream_->consumed;
  for (EagerFrame frame{}; peek(bytes.subspan(used), frame); used += sizeof frame + frame.length) {
    if (frame.length > (frame.kind == EagerFrame::kSlicesFollow ? 0 : kMaxLargeEagerBytes))
      throw Error(Fault::kRemote, "the peer sent an eager message of {} bytes", frame.length);
    expectsEager_ = frame.kind == EagerFrame::kMessageOfMany;
    if (frame.kind == EagerFrame::kSlicesFollow) continue;
    if (eagerReceived_ - frame.number > kEagerWindowMessages)
      throw Error(Fault::kRemote, "the peer sent eager message {} in place of {}", frame.number, eagerReceived_);
    if (bytes.size() - used - sizeof frame < frame.length) break;
    if (frame.number != eagerReceived_) continue;  // a repeat
    ++eagerReceived_;
    completions.push_back({.kind = Completion::kEager,
                           .count = frame.length,
                           .buffer = frame.notBefore,
                           .tag = frame.tag,
                           .payload = bytes.data() + used + sizeof frame});
  }
  confirm(/*urgent=*/false);
}

// The socket.

size_t ControlChannel::inboxBytes() const {
  return buffers_ != nullptr ? kEagerWindowBytes + kEagerWindowMessages * sizeof(EagerFrame)
                             : 2 * kMaxMessages * sizeof(CtsFrame);
}

// This takes one system call as a rule. What the kernel doesn't take is copied, for flush().
void ControlChannel::send(std::span<const std::byte> frame, std::span<const std::byte> payload) {
  size_t sent = flush() ? write(std::array{partOf(frame), partOf(payload)}) : 0;
  for (const auto part : {frame, payload}) {
    const size_t done = std::min(sent, part.size());
    append(part.subspan(done));
    sent -= done;
  }
}

void ControlChannel::append(std::span<const std::byte> bytes) {
  stream_->outbox.insert(stream_->outbox.end(), bytes.begin(), bytes.end());
}

// Returns true if nothing is left to send.
bool ControlChannel::flush() {
  std::vector<std::byte>& outbox = stream_->outbox;
  if (outbox.empty()) return true;
  const size_t sent = write(std::array{partOf(outbox)});
  outbox.erase(outbox.begin(), stream_->writeFailed ? outbox.end() : outbox.begin() + static_cast<ptrdiff_t>(sent));
  return outbox.empty();
}

size_t ControlChannel::write(std::span<const iovec> parts) {
  try {
    return stream_->writeFailed ? 0 : stream_->socket.send(parts);
  } catch (const StreamError& error) {
    onError(error);
    stream_->writeFailed = true;
    return 0;
  }
}

// Returns all bytes that have arrived and are not consumed. Those that are consumed stay in place until the next call.
std::span<const std::byte> ControlChannel::receive() {
  std::byte* const inbox = stream_->inbox.get();
  size_t& filled = stream_->filled;
  if (const size_t consumed = std::exchange(stream_->consumed, 0); consumed != 0)
    std::memmove(inbox, inbox + consumed, filled -= consumed);
  try {
    if (!stream_->readFailed && filled != inboxBytes())
      filled += stream_->socket.receive(std::span(inbox + filled, inboxBytes() - filled));
  } catch (const StreamError& error) {
    onError(error);
    stream_->readFailed = true;
  }
  return {inbox, filled};
}

void ControlChannel::onError(const StreamError& error) {
  if (stream_->ending == Hangup::kNone) stream_->ending = error.orderly ? Hangup::kClosed : Hangup::kReset;
  events_.push(LaneFailed{stream_->id, error.what()});
}

}  // namespace braid::tcp
