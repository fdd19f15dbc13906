#pragma once

#include <array>
#include <vector>

#include "base/error.h"
#include "lane/lanes.h"
#include "tcp/frames.h"

namespace braid::tcp {

// Copies of the eager messages that the peer has not confirmed. Their sends are complete, and bytes in a dead socket's
// buffer are lost. The storage is kept for the next ones.
class EagerWindow {
 public:
  bool empty() const { return placed_ == sent_; }
  bool hasRoomFor(const EagerMessage& message) const {
    return sent_ - placed_ != entries_.size() && bytes_ + message.payload.size() <= kEagerWindowBytes;
  }

  EagerFrame frameFor(const EagerMessage& message) const {
    return {message.tag, message.notBefore, static_cast<uint32_t>(message.payload.size()), sent_};
  }
  void keep(const EagerMessage& message) {
    Entry& entry = entries_[sent_ % entries_.size()];
    entry.frame = frameFor(message);
    entry.payload.assign(message.payload.begin(), message.payload.end());
    bytes_ += entry.frame.length;
    ++sent_;
  }

  // The peer may place them out of order, but one that has placed so many has received the oldest so many.
  void onPlaced(uint32_t placed) {
    if (placed - placed_ > sent_ - placed_) throw Error(Fault::kRemote, "the peer sent a malformed report");
    for (; placed_ != placed; ++placed_) bytes_ -= entries_[placed_ % entries_.size()].frame.length;
  }

  template <typename Visit>
  void forEach(Visit visit) const {
    for (uint32_t number = placed_; number != sent_; ++number) {
      const Entry& entry = entries_[number % entries_.size()];
      visit(entry.frame, entry.payload);
    }
  }

 private:
  struct Entry {
    EagerFrame frame{};
    std::vector<std::byte> payload;
  };

  uint32_t sent_ = 0;
  uint32_t placed_ = 0;
  uint32_t bytes_ = 0;
  std::array<Entry, kEagerWindowMessages> entries_;
};

}  // namespace braid::tcp
