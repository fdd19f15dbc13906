#include "net/transport/tcp/eager_sender.h"

#include <algorithm>

#include "net/transport/tcp/tcp_info.h"

namespace braid::tcp {
namespace {

// Calls `visit` with what lies beyond the first `skipped` bytes, and takes the part's size off those.
void beyond(uint64_t& skipped, std::span<const std::byte> part, auto visit) {
  const uint64_t here = std::min<uint64_t>(skipped, part.size());
  skipped -= here;
  if (here != part.size()) visit(part.subspan(here));
}

}  // namespace

void EagerSender::add(const EagerFrame& frame, std::span<const std::byte> payload) {
  pieces_.push({frame, payload.data()});
  end_ += sizeof frame + payload.size();
  if (frame.kind != EagerFrame::kSlicesFollow) ends_[added_++ % ends_.size()] = end_;
}

void EagerSender::restart() {
  start_ = {written_ = acknowledged_};
  startWritten_ = 0;
  windowEnd_ = 0;
}

void EagerSender::write(const Socket& socket) {
  if (unwritten() == 0) return;
  std::array<iovec, 3 + 4 * kEagerWindowMessages> parts;
  size_t count = 0;
  const auto append = [&](std::span<const std::byte> part) {
    if (!part.empty()) parts[count++] = {const_cast<std::byte*>(part.data()), part.size()};
  };
  append(bytesOf(start_).subspan(startWritten_));
  if (written_ < retained_) std::ranges::for_each(inRing(written_, retained_ - written_), append);
  uint64_t skipped = written_ - std::min(written_, retained_);
  for (size_t index = 0; index < pieces_.size(); ++index) {
    for (const auto part : pieces_[index].parts()) beyond(skipped, part, append);
  }
  const size_t sent = socket.send(std::span(parts).first(count));
  const size_t ofStart = std::min(sent, sizeof start_ - startWritten_);
  startWritten_ += ofStart;
  written_ += sent - ofStart;
  mostWritten_ = std::max(mostWritten_, written_);
}

// Small messages take no system call here, until the ring is full.
void EagerSender::finish(const Socket& socket) {
  for (bool checked = false; !pieces_.empty() && retained_ + pieces_.front().size() <= written_; pop()) {
    const Piece& piece = pieces_.front();
    const bool mustCheck =
        piece.frame.length > EagerFrame::kCheapToCopy || retained_ + piece.size() > acknowledged_ + kRingBytes;
    if (mustCheck && !std::exchange(checked, true)) checkAcknowledged(socket);
    if (!retain(piece, socket)) return;
  }
}

void EagerSender::checkAcknowledged(const Socket& socket) {
  acknowledged_ = std::max(acknowledged_, written_ - std::min<uint64_t>(written_, socket.unacknowledged()));
}

// Returns true once the first piece's own buffer is needed no more.
bool EagerSender::retain(const Piece& piece, const Socket& socket) {
  const uint64_t end = retained_ + piece.size();
  if (end <= acknowledged_) return true;
  uint64_t at = std::max(retained_, acknowledged_);
  if (end - at > kMostCopied && end - at > sizeof(EagerFrame) + segmentBytes(socket)) return false;
  if (end - acknowledged_ > kRingBytes) return false;
  if (!needsNoReader(end, socket)) return false;

  if (!ring_) ring_ = std::make_unique_for_overwrite<std::byte[]>(kRingBytes);
  if (at == acknowledged_) ringStart_ = at;  // so that light traffic touches few pages
  uint64_t skipped = at - retained_;
  for (const auto part : piece.parts()) {
    beyond(skipped, part, [&](std::span<const std::byte> rest) {
      const auto [head, tail] = inRing(std::exchange(at, at + rest.size()), rest.size());
      // Not ranges::copy, which GCC 12 does a byte at a time.
      std::copy_n(rest.data(), head.size(), head.data());
      std::copy_n(rest.data() + head.size(), tail.size(), tail.data());
    });
  }
  return true;
}

// Whether the bytes up to `end` reach the peer's kernel even if nobody reads there. Others would be lost if this
// process exited, and the peer's next CTS reset the stream.
bool EagerSender::needsNoReader(uint64_t end, const Socket& socket) {
  if (end <= windowEnd_) return true;
  checkAcknowledged(socket);
  windowEnd_ = acknowledged_ + peersWindowOf(socket.descriptor());
  return end <= windowEnd_ || socket.unsent() <= written_ - end;
}

// The kernel raises it with the peer's window, and a question is dear, since it takes the socket's lock.
uint64_t EagerSender::segmentBytes(const Socket& socket) {
  if (std::exchange(segmentAskedAt_, written_) != written_) segmentBytes_ = socket.segmentBytes();
  return segmentBytes_;
}

void EagerSender::pop() {
  const Piece piece = pieces_.pop();
  retained_ += piece.size();
  if (piece.frame.kind != EagerFrame::kSlicesFollow) ++finished_;
}

void EagerSender::finishWritten() {
  while (!pieces_.empty() && retained_ + pieces_.front().size() <= mostWritten_) pop();
  acknowledged_ = std::max(acknowledged_, retained_);
  written_ = std::max(written_, retained_);
}

// A new socket has promised to start at an earlier offset, so it goes on repeating what the peer has.
void EagerSender::onPlaced(uint32_t placed) {
  const uint64_t end = ends_[(placed - 1) % ends_.size()];
  if (placed == placed_) return;
  if (placed - placed_ > added_ - placed_ || end > mostWritten_)
    throw Error(Fault::kRemote, "the peer acknowledged eager messages that were not sent");
  placed_ = placed;
  acknowledged_ = std::max(acknowledged_, std::min(end, written_));
}

// The second is what wraps round.
std::array<std::span<std::byte>, 2> EagerSender::inRing(uint64_t from, uint64_t length) const {
  const uint64_t at = (from - ringStart_) % kRingBytes;
  const uint64_t head = std::min(length, kRingBytes - at);
  return {{{ring_.get() + at, head}, {ring_.get(), length - head}}};
}

}  // namespace braid::tcp
