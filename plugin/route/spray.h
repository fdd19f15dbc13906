#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "common/limits.h"

namespace braid {

// Shares small slices among a route's lanes, where those take paths of different load.
//
// Each lane has a weight. A slice that takes longer than the others lowers its lane's, so load keeps moving until the
// queues on all paths are level. That needs few slices in flight: a queue in the NIC would hide those in the fabric.
class Spray {
 public:
  // Bit i stands for lane i.
  using LaneMask = uint32_t;

  uint32_t choose(LaneMask lanes, uint32_t bytes);
  void onDelivered(LaneMask lanes, uint32_t lane, double seconds);
  void onNewLane(uint32_t lane);

  // From 0 to 1, which the best lane has.
  double weight(uint32_t lane) const { return lanes_[lane].weight; }

  // How long the bytes in flight should last.
  double horizon() const;

 private:
  struct Lane {
    double weight = 1;
    double turn = 0;  // bytes over weight so far: the lane that is furthest behind goes next
  };

  std::array<Lane, kMaxLanesPerRoute> lanes_;
  double turn_ = 0;
  double usualSeconds_ = 0;
  double leastSeconds_ = std::numeric_limits<double>::infinity();
};

}  // namespace braid
