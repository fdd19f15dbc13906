#pragma once

#include <cstdint>
#include <limits>

#include "base/clock.h"

namespace braid {

// How many bytes a rail lets be on their way to it: enough to keep it full, and little more.
//
// The least is what the rail delivers in a few round trips. Credit also lies idle at senders that are busy with other
// receivers, so the window stretches while the rail is not full, and shrinks while it is, or when packets are lost.
class Window {
 public:
  struct Rail {
    double fullRate = 0;    // payload bytes per second, at this process's share of the nominal speed
    bool lossless = false;  // if not, the nominal speed may be far too high to start from
    int sharers = 1;        // processes that receive on it
  };

  explicit Window(const Rail& rail);

  uint64_t bytes() const { return static_cast<uint64_t>(bytes_); }

  // `seconds` have passed with credit out, and `bytes` have come. `limited`: others were waiting for credit.
  void onArrival(uint64_t bytes, double seconds, bool limited);
  // The time from a grant to its data.
  void onTurnaround(double seconds);
  void onLoss();

 private:
  double horizon() const;
  double least() const;
  void endEpoch();

  const Rail rail_;
  double rate_ = 0;  // the best of late
  double quickestTurnaround_ = std::numeric_limits<double>::infinity();
  double ceiling_ = std::numeric_limits<double>::infinity();
  double bytes_;

  struct {
    double bytes = 0;
    double seconds = 0;
    double limitedSeconds = 0;
    bool lost = false;
  } epoch_;
};

}  // namespace braid
