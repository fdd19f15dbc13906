#pragma once

#include "net/route/route.h"

namespace braid {

// Finds the routes that have died without a word, long before a queue pair or a socket would time out.
//
// It goes by what the peer's NIC or kernel acknowledges, so a peer that is busy, stopped or has posted nothing does not
// count. It looks only while the comm finishes no requests, so a healthy one pays nothing for it. A pause storm or an
// overloaded host silences all routes alike, so one is given up quickly only while another answers.
class FailureDetector {
 public:
  struct Diagnosis {
    Cause cause = Cause::kSilence;
    std::string why;
  };

  // `silence` is BRAID_SILENCE_MS, of which all timeouts are multiples.
  FailureDetector(RouteTable& routes, Duration silence) : routes_(routes), silence_(silence) {}

  // Each tick calls one of these two.
  void onProgress(Time now);
  void onStall(Time now, bool needsPeer);
  std::optional<Diagnosis> judge(uint32_t route, Time now) const;
  void forget(uint32_t route);

  // Nothing of this end's is waiting to be acknowledged.
  bool isSettled() const { return settled_; }
  // It is time to get an alternative ready.
  bool suspectsRoute() const { return longestStall_ >= silence_ / 3; }
  // By now an alternative should have taken over.
  bool suspectsPeer() const { return longestStall_ >= 2 * silence_; }

 private:
  struct Stalls {
    AckProgress progress;
    std::array<Duration, kControlLane + 1> ofLanes{};
    Duration longest{};
    Duration whileOthersAnswered{};
    Time pingedAt{};
  };

  void examine(uint32_t route, Duration step, Time now);
  bool anotherAnswers(uint32_t route, Time now) const;

  RouteTable& routes_;
  const Duration silence_;
  Time examinedAt_{};
  Time progressedAt_{};
  bool continuous_ = false;  // the last progress is from the previous period
  bool settled_ = true;
  Duration longestStall_{};
  std::vector<Stalls> stalls_;  // for each route, from the first standstill on
};

}  // namespace braid
