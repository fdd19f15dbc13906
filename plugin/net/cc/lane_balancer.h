#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <optional>

#include "common/backoff.h"
#include "common/limits.h"

namespace braid {

// One connection's lanes on one route: which takes the next post list, and when to open or replace one.
//
// A fabric hashes each lane onto one of its paths. A lane that is slower than its siblings shares its path with too
// many others, or crosses a bad link. The route then gets more lanes. If the lane stays slow, it is drained and
// replaced by one that hashes anew.
//
// While the route sprays, each lane also has a weight. A slice that takes longer than the others lowers its lane's, so
// load keeps moving until the queues on all paths are level. That needs few slices in flight, since a queue in the NIC
// would hide those in the fabric.
class LaneBalancer {
 public:
  struct Rules {
    uint32_t wanted = 1;  // on a busy route
    uint32_t most = 1;    // on one whose lanes differ
    bool spray = false;
    bool repath = false;
    bool wereSet = false;  // by the user, who then expects all to be used at once
  };

  // It starts with the first lane.
  explicit LaneBalancer(const Rules& rules) : rules_(rules) { lanes_[0].state = LaneState::kOpen; }

  uint32_t activeLanes() const { return std::popcount(active_); }
  bool maySpray() const { return rules_.spray; }
  // How many seconds the bytes in flight should last, while it sprays.
  double sprayHorizon() const;

  // A post list that `follows` goes behind the previous one, as a rule.
  uint32_t chooseEmptiest(bool follows);
  // The same for a slice that it will not be told of.
  uint32_t chooseInTurn(bool follows);
  uint32_t chooseByWeight(uint32_t bytes);

  // So many `connections` are busy on the rail, with this one.
  void onPosted(uint32_t lane, uint32_t slices, uint64_t bytes, uint32_t connections, Time now);
  void onDelivered(uint32_t lane, uint32_t slices, uint64_t bytes, uint32_t connections, Time now);
  void onSprayedRtt(uint32_t lane, double seconds);

  bool isDueForReview() const;
  // Returns whether a lane stays slow. Only on a `congested` rail is there anything to gain by other lanes.
  bool review(bool spraying, bool congested, Time now);

  // An index that wants a new lane. Once it holds no slice, the caller has that opened, and reports to these two.
  std::optional<uint32_t> laneToOpen() const;
  void onOpening(uint32_t lane) { lanes_[lane] = {.state = LaneState::kOpening}; }
  // This also takes the lanes that the route starts with.
  void onLane(uint32_t lane, bool open, Time now);

 private:
  enum class LaneState : uint8_t { kClosed, kOpening, kOpen };

  struct LaneLoad {
    LaneState state = LaneState::kClosed;
    int strikes = 0;
    uint32_t slices = 0;
    uint64_t backlog = 0;
    double shareAtLastNews = 0;
    double recentBytes = 0;
    double recentShare = 0;
    double weight = 1;  // from 0 to 1, which the best lane has
    double turn = 0;    // bytes over weight so far: the lane that is furthest behind goes next
  };

  void advanceShare(uint32_t connections, Time now);
  double speedOf(uint32_t lane, bool spraying) const;
  void replace(uint32_t lane);
  std::optional<uint32_t> freeIndex() const;

  Rules rules_;
  uint32_t active_ = 1;  // a bit for each open lane that takes slices
  uint32_t last_ = 0;
  uint32_t followers_ = 0;
  // Seconds that each busy lane has had the rail to itself, if all share it evenly. Measured against plain time, a lane
  // would seem slow because its turns came while others were busy.
  double share_ = 0;
  Time shareAt_{};
  uint32_t busy_ = 0;
  uint64_t unreviewedBytes_ = 0;
  uint32_t unreviewedLanes_ = 0;
  std::optional<uint32_t> changing_;  // one lane at a time
  Backoff changes_;
  bool refused_ = false;  // the last lane that it asked for
  bool replacingFirst_ = false;
  double turn_ = 0;
  double usualRtt_ = 0;
  double leastRtt_ = std::numeric_limits<double>::infinity();
  std::array<LaneLoad, kMaxLanesPerRoute> lanes_;
};

}  // namespace braid
