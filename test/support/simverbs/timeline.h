#pragma once

#include <algorithm>

#include "system.h"

namespace braid::sim {

// When one direction of a link is busy.
//
// Senders book time on it, and may book time that has passed: a NIC thread that the scheduler woke late claims the
// gaps that its packets would have filled. So a link keeps its rate on a loaded machine, and yet, unlike a token
// bucket, it earns no burst by being idle. All zeros is an empty timeline.
class Timeline {
 public:
  // Books the first `duration` of free time from `ready` on, in pieces if need be, and returns when that ends.
  Time book(Time ready, Time duration) {
    if (count_ == kCapacity) forgetOldestGap();
    Span* const end = busy_ + count_;
    Span* const first = std::partition_point(busy_, end, [ready](const Span& span) { return span.end < ready; });

    Span merged{ready, ready};
    Span* next = first;
    for (; next != end && next->begin < merged.end + duration; ++next) {
      duration -= std::max<Time>(0, next->begin - merged.end);
      merged = {std::min(merged.begin, next->begin), next->end};
    }
    merged.end += duration;

    std::memmove(first + 1, next, (end - next) * sizeof(Span));
    *first = merged;
    count_ += 1 - (next - first);
    return merged.end;
  }

  void clear() { count_ = 0; }

 private:
  struct Span {
    Time begin;
    Time end;
  };
  static constexpr ptrdiff_t kCapacity = 255;

  void forgetOldestGap() {
    busy_[1].begin = busy_[0].begin;
    std::memmove(busy_, busy_ + 1, --count_ * sizeof(Span));
  }

  ptrdiff_t count_;
  Span busy_[kCapacity];  // in order, and disjoint
};

}  // namespace braid::sim
