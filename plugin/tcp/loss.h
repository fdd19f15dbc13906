#pragma once

#include <cstdint>

#include "common/clock.h"
#include "common/descriptor.h"

namespace braid::tcp {

// Finds out from a sending socket's counters whether a queue has overflowed: a switch's, or this host's own.
class LossWatch {
 public:
  // Since the last call. Always false before Linux 4.19. It also restarts a stream that the loss has stalled.
  bool sawLoss(const Descriptor& socket);

 private:
  int64_t resent_ = 0;
  Time resentAt_{};
  int64_t lost_ = 0;
  int64_t refused_ = 0;
};

}  // namespace braid::tcp
