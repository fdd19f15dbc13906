#include "net/transport/tcp/eager_receiver.h"

#include <algorithm>

#include "net/transport/stager.h"

namespace braid::tcp {
namespace {

// NCCL's LL protocols poll the buffer from the GPU. Each 8-byte word must land whole, and the word that ends a line of
// 128 bytes after the rest of its line. memcpy promises neither.
void copyInOrder(std::byte* to, std::span<const std::byte> from) {
  const auto copyByte = [&](size_t at) { std::atomic_ref(to[at]).store(from[at], std::memory_order_release); };
  size_t done = 0;
  while (done < from.size() && reinterpret_cast<uintptr_t>(to + done) % sizeof(uint64_t) != 0) copyByte(done++);
  for (; done + sizeof(uint64_t) <= from.size(); done += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, from.data() + done, sizeof word);
    std::atomic_ref(*reinterpret_cast<uint64_t*>(to + done)).store(word, std::memory_order_release);
  }
  while (done < from.size()) copyByte(done++);
}

}  // namespace

// What a new socket repeats may be more than the kernel holds unread, and the sender is free to exit.
void EagerReceiver::restart() {
  startRead_ = 0;
  readsUntil_ = readsUntil_ ? received_ + StreamStart::kMostRetained : 0;
}

size_t EagerReceiver::poll(const Socket* socket, bool all, Completions& completions) {
  placeUnexpected(completions);
  size_t total = 0;
  for (bool hasMore = socket != nullptr; all || landing_ || received_ < readsUntil_ || hasEmptyBuffer();) {
    if (consume(completions)) continue;
    if (!hasMore || !hasResumed(*socket)) break;
    const auto [count, filledAll] = read(*socket);
    total += count;
    hasMore = all ? count != 0 : filledAll;
  }
  return total;
}

// The socket.

// A new socket repeats what the sender had not seen acknowledged. Returns true once that is over.
bool EagerReceiver::hasResumed(const Socket& socket) {
  while (startRead_ != sizeof start_) {
    const size_t count = socket.receive(std::as_writable_bytes(std::span(&start_, 1)).subspan(startRead_));
    if (count == 0) return false;
    if ((startRead_ += count) == sizeof start_ && start_.offset > received_) {
      throw Error(Fault::kRemote,
                  "{} bytes were acknowledged and never came; if a proxy relays TCP between the hosts, set "
                  "BRAID_TCP_EAGER_BYTES=0",
                  start_.offset - received_);
    }
  }
  while (start_.offset != received_) {
    std::array<std::byte, 4096> repeated;
    const size_t count =
        socket.receive(std::span(repeated).first(std::min(repeated.size(), received_ - start_.offset)));
    if (count == 0) return false;
    start_.offset += count;
  }
  return true;
}

// The call that ends a payload also brings what follows. Returns its bytes, and whether the socket may have more.
std::pair<size_t, bool> EagerReceiver::read(const Socket& socket) {
  std::memmove(inbox_.get(), inbox_.get() + consumed_, filled_ -= consumed_);
  consumed_ = 0;
  const std::span<std::byte> unread = landing_ ? landing_->unread : std::span<std::byte>();
  const std::array parts{iovec{unread.data(), unread.size()}, iovec{inbox_.get() + filled_, readAhead_ - filled_}};
  const size_t count = socket.receive(parts);
  const size_t payload = std::min(count, unread.size());
  if (landing_) landing_->unread = unread.subspan(payload);
  filled_ += count - payload;
  start_.offset = received_ += count;
  return {count, filled_ == readAhead_};
}

// Messages.

// Takes a frame or the end of a payload from the inbox. Returns false if that needs more bytes.
bool EagerReceiver::consume(Completions& completions) {
  if (!landing_) {
    EagerFrame frame{};
    if (!peek(buffered(), frame)) return false;
    consumed_ += sizeof frame;
    begin(frame);
    return true;
  }
  auto& [buffer, length, unread] = *landing_;
  if (buffer && !posted_.isOpen(*buffer))
    throw Error(Fault::kRemote, "the peer sent a slice for the buffer of an eager message");
  const auto bytes = buffered().first(std::min(buffered().size(), unread.size()));
  copyInOrder(unread.data(), bytes);
  consumed_ += bytes.size();
  unread = unread.subspan(bytes.size());
  if (!unread.empty()) return false;
  if (buffer) report(*buffer, length, completions);
  landing_.reset();
  placeUnexpected(completions);
  return true;
}

void EagerReceiver::begin(const EagerFrame& frame) {
  if (frame.length > (frame.kind == EagerFrame::kSlicesFollow ? 0 : kMaxLargeEagerBytes))
    throw Error(Fault::kRemote, "the peer sent an eager message of {} bytes", frame.length);
  expectsMore = frame.kind == EagerFrame::kMessageOfMany;
  if (frame.kind == EagerFrame::kSlicesFollow) return;
  // Like messages follow each other. Small ones are cheaper to copy than to read one by one.
  readAhead_ = frame.length > EagerFrame::kCheapToCopy ? sizeof frame : kInboxBytes;

  const Sequence notBefore = widen(frame.notBefore, posted_.next);
  if (notBefore > posted_.next) throw Error(Fault::kRemote, "the peer named a buffer that is not posted");
  if (const auto buffer = findBuffer(frame.tag, notBefore)) {
    landing_ = {buffer, frame.length, claim(*buffer, frame.tag, frame.length)};
    return;
  }
  if (unexpected_.size() == kEagerWindowMessages)
    throw Error(Fault::kRemote, "the peer sent more eager messages than it may");
  unexpected_.push_back({frame.tag, notBefore, std::vector<std::byte>(frame.length)});
  landing_ = {std::nullopt, frame.length, unexpected_.back().payload};
}

void EagerReceiver::placeUnexpected(Completions& completions) {
  for (auto kept = unexpected_.begin(); kept != unexpected_.end();) {
    const bool isWhole = !landing_ || landing_->buffer || std::next(kept) != unexpected_.end();
    const auto buffer = isWhole ? findBuffer(kept->tag, kept->notBefore) : std::nullopt;
    if (buffer) {
      copyInOrder(claim(*buffer, kept->tag, kept->payload.size()).data(), kept->payload);
      report(*buffer, kept->payload.size(), completions);
    }
    kept = buffer ? unexpected_.erase(kept) : std::next(kept);
  }
}

void EagerReceiver::report(Sequence buffer, uint32_t length, Completions& completions) {
  ++placed_;
  completions.push_back(
      {.kind = Completion::kEager, .count = length, .buffer = static_cast<uint32_t>(buffer % kMaxMessages)});
}

// Buffers.

bool EagerReceiver::isEmpty(Sequence buffer) const {
  return posted_.isOpen(buffer) && !posted_.slots[buffer % kMaxMessages].claimed;
}

bool EagerReceiver::hasEmptyBuffer() const {
  Sequence buffer = posted_.oldest;
  while (buffer != posted_.next && !isEmpty(buffer)) ++buffer;
  return buffer != posted_.next;
}

std::optional<Sequence> EagerReceiver::findBuffer(int32_t tag, Sequence notBefore) const {
  for (Sequence buffer = std::max(notBefore, posted_.oldest); buffer != posted_.next; ++buffer) {
    if (isEmpty(buffer) && posted_.tags[buffer % posted_.tags.size()] == tag) return buffer;
  }
  return std::nullopt;
}

std::span<std::byte> EagerReceiver::claim(Sequence buffer, int32_t tag, uint32_t length) {
  const PostedBuffers::Slot& slot = posted_.slots[buffer % kMaxMessages];
  if (length > slot.capacity) throwOversized(length, tag, slot.capacity);
  if (length != 0 && slot.memory->onGpu) Stager::requireBounce(*slot.memory);
  slot.claimed = true;
  return {reinterpret_cast<std::byte*>(slot.hostAddress.load(std::memory_order_relaxed)), length};
}

}  // namespace braid::tcp
