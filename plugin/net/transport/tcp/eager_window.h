#pragma once

#include <algorithm>
#include <array>
#include <memory>

#include "common/error.h"
#include "net/transport/message.h"
#include "net/transport/tcp/frames.h"

namespace braid::tcp {

// Copies of the eager messages that the peer has not confirmed. Their sends are complete, and bytes in a dead socket's
// buffer are lost.
class EagerWindow {
 public:
  bool empty() const { return placed_ == sent_; }
  uint32_t bytes() const { return bytes_; }
  bool hasRoomFor(const EagerMessage& message) const {
    return sent_ - placed_ != frames_.size() && bytes_ + message.payload.size() <= kEagerWindowBytes;
  }

  EagerFrame frameFor(const EagerMessage& message) const {
    return {message.tag, static_cast<uint32_t>(message.notBefore), static_cast<uint32_t>(message.payload.size()),
            sent_};
  }
  void keep(const EagerMessage& message) {
    if (!ring_) ring_ = std::make_unique_for_overwrite<std::byte[]>(kEagerWindowBytes);
    const auto [head, tail] = partsAt(first_ + bytes_, message.payload.size());
    // Not ranges::copy, which GCC 12 does a byte at a time.
    std::copy_n(message.payload.data(), head.size(), head.data());
    std::copy_n(message.payload.data() + head.size(), tail.size(), tail.data());
    frames_[sent_ % frames_.size()] = frameFor(message);
    bytes_ += message.payload.size();
    ++sent_;
  }

  // The peer may place them out of order, but one that has placed so many has received the oldest so many.
  void onPlaced(uint32_t placed) {
    if (placed - placed_ > sent_ - placed_)
      throw Error(Fault::kRemote, "the peer acknowledged eager messages that were not sent");
    for (; placed_ != placed; ++placed_) {
      first_ += frames_[placed_ % frames_.size()].length;
      bytes_ -= frames_[placed_ % frames_.size()].length;
    }
    if (empty()) first_ = 0;  // so that light traffic touches few pages
  }

  // Their frames and payloads, as a stream carries them.
  template <typename Visit>
  void forEachPart(Visit visit) const {
    for (uint32_t number = placed_, at = first_; number != sent_; ++number) {
      const EagerFrame& frame = frames_[number % frames_.size()];
      visit(bytesOf(frame));
      for (const auto part : partsAt(at, frame.length)) visit(part);
      at += frame.length;
    }
  }

 private:
  static_assert(std::has_single_bit(kEagerWindowBytes));

  // The second is what wraps round.
  std::array<std::span<std::byte>, 2> partsAt(uint32_t at, size_t length) const {
    at %= kEagerWindowBytes;
    const size_t head = std::min<size_t>(length, kEagerWindowBytes - at);
    return {{{ring_.get() + at, head}, {ring_.get(), length - head}}};
  }

  uint32_t sent_ = 0;
  uint32_t placed_ = 0;
  uint32_t first_ = 0;
  uint32_t bytes_ = 0;
  std::array<EagerFrame, kEagerWindowMessages> frames_{};
  std::unique_ptr<std::byte[]> ring_;
};

}  // namespace braid::tcp
