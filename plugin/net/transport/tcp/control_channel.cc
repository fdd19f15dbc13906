#include "net/transport/tcp/control_channel.h"

#include "net/transport/keepalive.h"

namespace braid::tcp {
namespace {

// After so many eager messages in a row, the receiver is told to hold its CTS messages. Ending that costs a round trip,
// which traffic of mixed sizes should not keep paying.
constexpr uint32_t kStreakToHoldCts = 4;
// Larger messages gain more by workers and by further streams than they lose by their CTS and acknowledgement.
constexpr uint32_t kMostWorthNoSlice = 32 << 10;
// Below this, a thread has time to spare for slices. Peers that come late seldom bring a busy one so low.
constexpr double kWireBoundLoad = 0.35;
// Slices take half as much time again, so above this they could not fill further rails.
constexpr double kLoadWithNoTimeForSlices = 0.6;

}  // namespace

ControlChannel::ControlChannel(uint32_t eagerLimit, const PostedBuffers* posted, EventQueue& events, WorkerPool& pool)
    : eagerLimit_(eagerLimit), buffers_(posted), events_(events), pool_(pool) {
  if (posted != nullptr) {
    receiver_.emplace(*posted);
  } else {
    sender_.emplace();
  }
}

// The socket.

void ControlChannel::attach(const LaneId& id, Socket socket, Completions& completions) {
  if (stream_) abort(completions);
  stream_ = BufferedSocket{std::move(socket), id};
  ctsEnd_.reset();
  if (receiver_) {
    receiver_->restart();
    receiver_->expectsMore = false;
  } else {
    sender_->restart();
    advanceEager(/*peerHasLeft=*/false);
  }
}

void ControlChannel::onQuiesce(uint32_t route, Completions& completions) {
  if (socketOn(route) != nullptr) abort(completions);
  if (receiver_) receiver_->expectsMore = false;
}

// The sender stops first. What it has seen acknowledged is by now in the receiver's socket, also after a reset.
void ControlChannel::abort(Completions& completions) {
  if (receiver_) {
    bool failed = false;
    attempt(failed, [&] { receiver_->poll(&stream_->socket, /*all=*/true, completions); });
  } else {
    advanceEager(/*peerHasLeft=*/false);  // while the stream can still tell
  }
  stream_->socket.abort();
  stream_.reset();
  confirmed_.reset();  // the last confirmation may be lost with it
}

void ControlChannel::halt() {
  if (stream_) hangUp(stream_->socket.descriptor());
  setSending(false);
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

void ControlChannel::attempt(bool& failed, auto call) {
  try {
    if (!failed) call();
  } catch (const StreamError& error) {
    onError(error);
    failed = true;
  }
}

void ControlChannel::onError(const StreamError& error) {
  if (stream_->ending == Hangup::kNone) stream_->ending = error.orderly ? Hangup::kClosed : Hangup::kReset;
  events_.push(LaneFailed{stream_->id, error.what()});
}

// The sender.

Sequence ControlChannel::receiveCts(Sequence next, Sequence limit, CtsTable& table) {
  std::vector<std::byte>& frames = stream_->frames;
  std::array<std::byte, 2 * kMaxMessages * sizeof(CtsFrame)> room;
  if (frames.size() < room.size()) {
    attempt(stream_->readFailed,
            [&] { frames.insert(frames.end(), room.begin(), room.begin() + stream_->socket.receive(room)); });
  }
  const Sequence first = next;
  std::span<const std::byte> bytes = frames;
  for (CtsFrame frame{}; peek(bytes, frame); bytes = bytes.subspan(sizeof frame)) {
    const Sequence buffer = widen(frame.number, next);
    if (frame.kind == CtsFrame::kEagerPlaced) {
      sender_->onPlaced(frame.number);
    } else if (frame.kind != CtsFrame::kCts || buffer > next) {
      throw Error(Fault::kRemote, "the peer sent a malformed CTS");
    } else if (buffer == limit) {
      if (first == limit) throw Error(Fault::kRemote, "the peer sent a CTS for too many buffers");
      break;
    } else if (buffer == next) {
      table[next++ % kMaxMessages] = {.capacity = frame.capacity, .tag = frame.tag, .credit = frame.credit};
    }
  }
  frames.erase(frames.begin(), frames.end() - std::ssize(bytes));
  return next;
}

void ControlChannel::requestCts() {
  if (std::exchange(streak_, 0) != kStreakToHoldCts) return;
  sender_->add({.kind = EagerFrame::kSlicesFollow}, {});
  advanceEager(/*peerHasLeft=*/false);
}

// A slice's CTS and acknowledgement take about as much processor time as its payload. They are worth that where there
// are workers to use or unlike routes to weigh, and where the wire is the limit, which more streams may lift. A user
// who has lowered the limit wants no large eager messages.
bool ControlChannel::prefersEager(const EagerMessage& message) const {
  const size_t size = message.payload.size();
  if (size <= eagerLimit_) return true;
  if (!message.mayBeLarge || eagerLimit_ != kMaxEagerBytes || size > kMaxLargeEagerBytes) return false;
  const double loadAlone = pool_.workers() == 0 ? pool_.load() : 0;
  if (!std::has_single_bit(openRoutes)) return loadAlone > kLoadWithNoTimeForSlices && message.routesAreAlike;
  return loadAlone > kWireBoundLoad || (size <= kMostWorthNoSlice && busyRoutes_ == 0 && sender_->unfinished() == 0);
}

bool ControlChannel::sendEager(const EagerMessage& message) {
  if (!stream_ || stream_->writeFailed || !sender_->hasRoom() || !prefersEager(message)) return false;
  if (busyRoutes_ == 0 && streak_ < kStreakToHoldCts) ++streak_;
  sender_->add({message.tag, static_cast<uint32_t>(message.notBefore), static_cast<uint32_t>(message.payload.size()),
                streak_ == kStreakToHoldCts ? EagerFrame::kMessageOfMany : EagerFrame::kMessage},
               message.payload);
  return true;
}

EagerProgress ControlChannel::advanceEager(bool peerHasLeft) {
  if (stream_) {
    attempt(stream_->writeFailed, [&] {
      const uint64_t unwritten = sender_->unwritten();
      const Time start = unwritten > kMaxEagerBytes ? pool_.now() : Time{};
      sender_->write(stream_->socket);
      if (unwritten - sender_->unwritten() > kMaxEagerBytes) pool_.onWork(start);
      sender_->finish(stream_->socket);
    });
  }
  if (peerHasLeft) sender_->finishWritten();
  setSending(busyRoutes_ != 0 || sender_->unfinished() != 0);
  const bool hasWayOut = stream_ && !stream_->writeFailed;
  return {sender_->unfinished(), hasWayOut ? sender_->unwritten() == 0 : sender_->isAcknowledged()};
}

bool ControlChannel::eagerIsReceived() {
  advanceEager(/*peerHasLeft=*/false);
  if (stream_ && !stream_->writeFailed && !sender_->isAcknowledged()) sender_->checkAcknowledged(stream_->socket);
  return sender_->isAcknowledged();
}

void ControlChannel::setBusy(uint32_t route, bool busy) {
  busyRoutes_ = busy ? busyRoutes_ | bit(route) : busyRoutes_ & ~bit(route);
  setSending(busyRoutes_ != 0 || (sender_ && sender_->unfinished() != 0));
}

void ControlChannel::setSending(bool sending) {
  if (std::exchange(sending_, sending) != sending) pool_.onSending(sending);
}

// The receiver.

// A frame costs far more than a doorbell, so the CTS messages of receives that are posted in a row go as one.
Sequence ControlChannel::sendCts(Sequence first, bool urgent) {
  for (Sequence buffer = first; buffer != buffers_->next; ++buffer) {
    const Cts cts = buffers_->ctsFor(buffer);
    append({CtsFrame::kCts, cts.credit, static_cast<uint32_t>(buffer), cts.capacity, cts.tag});
    holdsNeededCts_ |= eagerLimit_ == 0 || cts.capacity > eagerLimit_;
  }
  ctsEnd_ = buffers_->next;
  if (urgent) confirm(urgent);
  return buffers_->next;
}

void ControlChannel::append(const CtsFrame& frame) {
  stream_->frames.insert(stream_->frames.end(), bytesOf(frame).begin(), bytesOf(frame).end());
}

// Sends the CTS messages that are held, and gives the sender's eager window back. That can wait until half of the
// window is used, unless the sender needs a CTS. It never overtakes the CTS of a buffer that it counts, so a sender
// lacks those of at most a window of filled buffers.
void ControlChannel::confirm(bool urgent) {
  const uint32_t placed = receiver_->placed();
  const bool due =
      urgent || (holdsNeededCts_ && !expectsEager()) || !confirmed_ || placed - *confirmed_ >= kEagerWindowMessages / 2;
  if (!due || ctsEnd_ != buffers_->next) return;
  if (std::exchange(confirmed_, placed) != placed) append({.kind = CtsFrame::kEagerPlaced, .number = placed});
  std::vector<std::byte>& frames = stream_->frames;
  if (!frames.empty())
    attempt(stream_->writeFailed, [&] { frames.erase(frames.begin(), frames.begin() + stream_->socket.send(frames)); });
  if (stream_->writeFailed) frames.clear();
  holdsNeededCts_ = !frames.empty();
  if (holdsNeededCts_) events_.wake();
}

void ControlChannel::poll(Completions& completions) {
  if (!stream_ || stream_->readFailed) receiver_->poll(nullptr, /*all=*/false, completions);
  if (!stream_) return;
  confirm(/*urgent=*/false);  // first, since the rest of a poll may copy for a long time
  attempt(stream_->readFailed, [&] {
    const Time start = pool_.now();
    if (receiver_->poll(&stream_->socket, /*all=*/false, completions) > kMaxEagerBytes) pool_.onWork(start);
  });
  confirm(/*urgent=*/false);
}

}  // namespace braid::tcp
