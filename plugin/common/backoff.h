#pragma once

#include <algorithm>
#include <optional>

#include "common/clock.h"

namespace braid {

// A pause between attempts, which doubles while they fail.
class Backoff {
 public:
  void start(Time now) { startedAt_ = now; }
  bool hasStarted() const { return startedAt_.has_value(); }
  bool isOver(Time now, Duration atMost = Duration::max()) const {
    return !startedAt_ || now >= *startedAt_ + std::min(pause_, atMost);
  }

  // These also change a pause that is under way.
  void lengthen(Duration shortest, Duration longest) { pause_ = std::clamp(2 * pause_, shortest, longest); }
  void ease() { pause_ -= pause_ / 16; }
  void forgive() { pause_ = {}; }

 private:
  std::optional<Time> startedAt_;
  Duration pause_{};
};

}  // namespace braid
