#pragma once

#include <simnetwork.h>

#include <array>
#include <bit>
#include <deque>
#include <queue>

#include "system.h"

namespace braid::sim {

// Virtual time, and the calls that are due in it. Nearly all are due within a link's delay, so those go on a wheel with
// a slot for each nanosecond, and only the rest on a heap. Nothing can be cancelled.
class Calendar {
 public:
  Time now() const { return now_.count(); }
  const Nanoseconds& clock() const { return now_; }

  template <auto Method, typename Object>
  void at(Time time, Object& object) {
    const Call call{[](void* target) { (static_cast<Object*>(target)->*Method)(); }, &object};
    time - now() < kSlots ? putOnWheel(std::max(time, now()), call) : distant_.push({time, ++lastSerial_, call});
  }

  void advanceTo(Time end) {
    while (true) {
      const Time near = nextOnWheel();
      const Time far = distant_.empty() ? kNever : distant_.top().time;
      if (std::min(near, far) > end) break;
      now_ = Nanoseconds(std::min(near, far));
      const Call call = far <= near ? takeDistant() : takeFromWheel();
      call.function(call.object);
    }
    now_ = std::max(now_, Nanoseconds(end));
  }

 private:
  static constexpr Time kSlots = 64 * 64;

  struct Call {
    void (*function)(void*);
    void* object;
  };
  struct Node {
    Call call;
    Node* next;
  };
  struct Slot {
    Node* first = nullptr;
    Node* last = nullptr;
  };
  struct Distant {
    Time time;
    uint64_t serial;
    Call call;

    bool operator<(const Distant& other) const { return std::pair(time, serial) > std::pair(other.time, other.serial); }
  };

  void putOnWheel(Time time, Call call) {
    Node* const node = spare_ != nullptr ? std::exchange(spare_, spare_->next) : &nodes_.emplace_back();
    *node = {call, nullptr};
    const size_t index = time % kSlots;
    Slot& slot = slots_[index];
    (slot.first == nullptr ? slot.first : slot.last->next) = node;
    slot.last = node;
    busySlots_[index / 64] |= 1ULL << index % 64;
    busyWords_ |= 1ULL << index / 64;
  }

  Time nextOnWheel() const {
    if (busyWords_ == 0) return kNever;
    const size_t index = now() % kSlots;
    if (const uint64_t ahead = busySlots_[index / 64] >> index % 64) return now() + std::countr_zero(ahead);
    const size_t word = (index / 64 + 1 + std::countr_zero(std::rotr(busyWords_, index / 64 + 1))) % 64;
    return now() + (word * 64 + std::countr_zero(busySlots_[word]) - index) % kSlots;
  }

  Call takeFromWheel() {
    const size_t index = now() % kSlots;
    Node* const node = slots_[index].first;
    slots_[index].first = std::exchange(node->next, spare_);
    spare_ = node;
    if (slots_[index].first == nullptr) busySlots_[index / 64] &= ~(1ULL << index % 64);
    if (busySlots_[index / 64] == 0) busyWords_ &= ~(1ULL << index / 64);
    return node->call;
  }

  Call takeDistant() {
    const Call call = distant_.top().call;
    distant_.pop();
    return call;
  }

  Nanoseconds now_{};
  std::array<Slot, kSlots> slots_{};
  std::array<uint64_t, kSlots / 64> busySlots_{};
  uint64_t busyWords_ = 0;
  std::deque<Node> nodes_;
  Node* spare_ = nullptr;
  std::priority_queue<Distant> distant_;
  uint64_t lastSerial_ = 0;
};

}  // namespace braid::sim
