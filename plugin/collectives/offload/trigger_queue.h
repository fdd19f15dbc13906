// The consumer's end of a FIFO of braid/trigger.h.
#pragma once

#include <optional>

#include "braid/trigger.h"
#include "collectives/offload/pages.h"

namespace braid::offload {

class TriggerQueue {
 public:
  TriggerQueue(PageAllocator& pages, uint64_t shift)
      : shift_(shift),
        slots_(pages.takeFor<trigger::Trigger>(capacity())),
        progress_(pages.takeFor<trigger::Progress>()) {}

  uint64_t capacity() const { return uint64_t{1} << shift_; }
  trigger::Fifo producersEnd() const { return {0, 0, slots_, progress_, shift_}; }

  // `ahead` is below the capacity.
  std::optional<trigger::Trigger> peek(uint64_t ahead = 0) const {
    const uint64_t position = taken_ + ahead;
    const trigger::Trigger& slot = slots_[position & (capacity() - 1)];
    const uint64_t lap = trigger::lapOf(position, shift_);
    const uint64_t first = trigger::look(&slot.first) ^ lap;
    const uint64_t second = trigger::look(&slot.second) ^ lap;
    if (((first | second) & trigger::kLapBit) != 0) return std::nullopt;
    return trigger::Trigger{first, second};
  }
  void pop() { ++taken_; }
  uint64_t taken() const { return taken_; }
  // The count up to the last trigger that is there, though some before it may only be claimed.
  uint64_t given() const {
    uint64_t ahead = capacity();
    while (ahead != 0 && !peek(ahead - 1)) --ahead;
    return taken_ + ahead;
  }

  // Gives the popped slots back. Once for a batch, since producers poll the word.
  void release() { trigger::note(&progress_->taken, taken_); }
  // Answers the quiet that is next.
  void confirmQuiet() { trigger::note(&progress_->quietUpTo, taken_ + 1); }

 private:
  uint64_t shift_;
  trigger::Trigger* slots_;
  trigger::Progress* progress_;
  uint64_t taken_ = 0;
};

}  // namespace braid::offload
