// What the kernel's counters say of a stream. This is apart from the other socket calls, because only the kernel's
// header has these fields, and it clashes with glibc's.
#pragma once

#include <cstdint>

#include "common/clock.h"
#include "common/descriptor.h"
#include "net/transport/transport.h"

namespace braid::tcp {

// A peer that does not read closes its window, which does not count as waiting for the network.
AckProgress::OfLane progressOf(const Descriptor& socket);

// The bytes that the peer's kernel will take beyond those acknowledged. Always 0 before Linux 5.4.
uint32_t peersWindowOf(const Descriptor& socket);

// Of a stream that has had an answer.
Duration leastRttOf(const Descriptor& socket);

// Finds out from a sending socket's counters whether a queue has overflowed: a switch's, or this host's own.
class LossDetector {
 public:
  // Since the last call. Always false before Linux 4.19. It also restarts a stream that the loss has stalled.
  bool sawLoss(const Descriptor& socket);

  // Its verdict on retransmissions, from the socket's counters.
  struct Counts {
    int64_t bytesAcknowledged;
    int64_t bytesInFlight;
    int64_t resent;  // segments
    int64_t duplicates;
  };
  bool resentForLoss(const Counts& counts);

 private:
  int64_t resent_ = 0;
  int64_t toJudge_ = 0;     // the last so many of those
  int64_t judgeAfter_ = 0;  // the bytes that had been sent by then
  int64_t lost_ = 0;
  int64_t refused_ = 0;
};

}  // namespace braid::tcp
