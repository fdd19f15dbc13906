#pragma once

#include "net/route_book.h"

namespace braid {

// Finds the routes that have died without a word, long before a queue pair or a socket would time out.
//
// It goes by what the peer's NIC or kernel acknowledges, so a peer that is busy, stopped or has posted nothing does not
// count. It looks only while the connection finishes no requests. A pause storm or an overloaded host silences all
// routes alike, so one is given up quickly only while another answers.
class Watchdog {
 public:
  struct Verdict {
    Cause cause = Cause::kSilence;
    std::string why;
  };

  Watchdog(RouteBook& book, Duration silence) : book_(book), silence_(silence) {}

  // At each tick, one of these two.
  void onProgress(Time now);
  void onStandstill(Time now, bool needsPeer);

  std::optional<Verdict> judge(uint32_t route, Time now) const;
  void forget(uint32_t route);

  // Nothing of this end's is waiting to be acknowledged.
  bool isSettled() const { return settled_; }
  // It is time to get an alternative ready.
  bool suspectsRoute() const { return longestStall_ >= silence_ / 3; }
  // By now an alternative should have taken over.
  bool suspectsPeer() const { return longestStall_ >= 2 * silence_; }

 private:
  struct Watch {
    Pulses pulses;
    std::array<Duration, kSidePlace + 1> stalls{};
    Duration stall{};     // the longest of those
    Duration outshone{};  // of that, while another route answered
    Time pingedAt{};
  };

  void examine(uint32_t route, Duration step, Time now);
  bool anotherAnswers(uint32_t route, Time now) const;

  RouteBook& book_;
  const Duration silence_;
  Time examinedAt_{};
  bool continuous_ = false;  // the last pulses are from the previous period
  bool settled_ = true;
  Duration longestStall_{};
  std::vector<Watch> watches_;  // made at the first standstill
};

}  // namespace braid
