#pragma once

#include <cstdint>
#include <limits>

#include "route/caution.h"

namespace braid {

// How many bytes may be on their way through a rail: enough to keep it full, and little more.
//
// The least is what the rail delivers in a round trip or two. On verbs, credit also lies idle at senders that are busy
// with other receivers, so the window stretches while the rail is not full. On TCP it follows the rail's caution.
class Window {
 public:
  struct Rail {
    double fullRate = 0;         // payload bytes per second, at this process's share of the nominal speed
    int sharers = 1;             // processes
    Caution* caution = nullptr;  // TCP's
  };

  explicit Window(const Rail& rail) : rail_(rail) {}

  bool unlimited() const { return rail_.caution != nullptr && rail_.caution->level() == 0; }
  uint64_t bytes() const;

  // `seconds` have passed with bytes on their way, and `bytes` have come. `limited`: others were waiting for room.
  void onArrival(uint64_t bytes, double seconds, bool limited);
  // The time from making room for bytes to knowing that they have come.
  void onTurnaround(double seconds);

 private:
  double least() const;
  bool epochIsOver() const;
  void endEpoch();
  void restretch(double rate);

  const Rail rail_;
  double rate_ = 0;  // the best of late
  double quickestTurnaround_ = std::numeric_limits<double>::infinity();
  double stretch_ = 1;

  struct {
    double bytes = 0;
    double seconds = 0;
    double limitedSeconds = 0;
  } epoch_;
};

}  // namespace braid
