#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>

#include "common/backoff.h"
#include "route/spray.h"

namespace braid {

// One connection's lanes on one route: which takes the next chain, and when to open or replace one.
//
// A fabric hashes each lane onto one of its paths. A lane that is slower than its siblings shares its path with too
// many others, or crosses a bad link. The route then gets more lanes. If the lane stays slow, it is drained and
// replaced by one that hashes anew.
class LaneSet {
 public:
  struct Rules {
    uint32_t wanted = 1;  // on a busy route
    uint32_t most = 1;    // on one whose lanes differ
    bool spray = false;
    bool repath = false;
  };

  LaneSet(uint32_t open, const Rules& rules);

  uint32_t activeLanes() const { return std::popcount(active_); }
  bool maySpray() const { return rules_.spray; }
  double sprayHorizon() const { return spray_.horizon(); }

  // The emptiest lane. A chain that `follows` goes behind the previous one, as a rule.
  uint32_t choose(bool follows);
  uint32_t chooseForSpray(uint32_t bytes) { return spray_.choose(active_, bytes); }
  void onPosted(uint32_t lane, uint32_t slices, uint64_t bytes, Time now);
  void onDelivered(uint32_t lane, uint32_t slices, uint64_t bytes, Time now);
  void onSprayed(uint32_t lane, double seconds) { spray_.onDelivered(active_, lane, seconds); }

  bool isDueForReview() const;
  // Returns whether the lanes differ. `routeIsShort`: it delivers less than it should, so there is something to gain.
  bool review(bool spraying, bool routeIsShort, Time now);

  // A place that is ready for a new lane. The caller orders that, and reports to onOrder().
  std::optional<uint32_t> takeWish();
  void onOrder(uint32_t lane, bool open, Time now);

 private:
  enum class State : uint8_t { kClosed, kOrdered, kOpen };

  struct Lane {
    State state = State::kClosed;
    uint32_t strikes = 0;
    uint32_t slices = 0;
    uint64_t backlog = 0;
    double shareAtLastNews = 0;
    double recentBytes = 0;
    double recentShare = 0;
  };

  bool isActive(uint32_t lane) const { return (active_ >> lane & 1) != 0; }
  void advanceShare(Time now);
  double speedOf(uint32_t lane, bool spraying) const;
  void replace(uint32_t lane);
  std::optional<uint32_t> freePlace() const;

  Rules rules_;
  Spray::LaneMask active_;  // the open lanes that take slices
  uint32_t last_ = 0;
  uint32_t followers_ = 0;

  // Seconds that each busy lane has had the route to itself, if they share it evenly. Measured against plain time, the
  // lane that is used less would seem slower, because it is seldom alone.
  double share_ = 0;
  Time shareAt_{};
  uint32_t busy_ = 0;

  uint64_t unreviewedBytes_ = 0;
  std::optional<uint32_t> changing_;  // one place at a time
  Backoff changes_;
  bool refused_ = false;  // the last order
  bool replacingFirst_ = false;

  std::array<Lane, kMaxLanesPerRoute> lanes_;
  Spray spray_;
};

}  // namespace braid
