#pragma once

#include <algorithm>

#include "lane/lanes.h"

namespace braid {

// One connection's credit on one route.
class Purse {
 public:
  void want(uint32_t bytes) { unasked_ += creditFor(bytes); }
  bool hasToAsk() const { return unasked_ != 0; }
  void ask(SendLanes& lanes, uint32_t route) {
    const Credit credit = std::min(unasked_, kMaxCredit);
    if (credit != 0 && lanes.ask(route, credit)) unasked_ -= credit;
  }

  void startWaiting(Time now) { patienceEnds_ = now + kPatience; }
  void onGrant(Credit credit, Time now) {
    credit_ += credit;
    startWaiting(now);
  }

  // How many of these bytes may leave.
  uint32_t allows(uint32_t bytes, Time now) const {
    return now < patienceEnds_ ? std::clamp<int64_t>(credit_ * kCreditBytes, 0, bytes) : bytes;
  }
  void spend(uint32_t bytes) { credit_ -= creditFor(bytes); }

 private:
  // Credit is only advice: the buffer is ours already. So a receiver that is stopped holds up its senders for this
  // long, and no order of calls can make them wait for each other.
  static constexpr auto kPatience = std::chrono::milliseconds(250);

  Credit unasked_ = 0;
  int64_t credit_ = 0;  // below zero after slices have left without waiting for it
  Time patienceEnds_{};
};

}  // namespace braid
