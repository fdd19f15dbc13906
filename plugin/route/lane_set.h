#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "base/clock.h"
#include "base/limits.h"

namespace braid {

// One connection's lanes on one route: which takes the next chain, and when to open or replace one.
//
// A fabric hashes each lane onto one of its paths. A lane that stays slower than its siblings shares its path with too
// many others, or crosses a bad link. It gets less, and in the end is drained and replaced by one that hashes anew.
class LaneSet {
 public:
  struct Rules {
    uint32_t wanted = 1;  // on a busy route
    uint32_t most = 1;    // on one whose lanes differ
    bool repath = false;
  };

  LaneSet(uint32_t open, const Rules& rules);

  bool isOpen() const { return lanes_.front().state != State::kClosed && lanes_.front().state != State::kOrdered; }
  // Whether the lanes have lately differed in speed.
  bool uneven() const { return uneven_; }

  // The lane that would finish `bytes` first. One that `follows` goes behind the previous chain, as a rule.
  uint32_t choose(uint32_t bytes, bool follows);
  void onPosted(uint32_t lane, uint32_t slices, uint64_t bytes, Time now);
  void onDelivered(uint32_t lane, uint32_t slices, uint64_t bytes, Time now);

  // Has a closed route open.
  void wantOpen(Time now);
  // A place that is ready for a new lane. The caller orders that, and reports to onOrder().
  std::optional<uint32_t> takeWish();
  void onOrder(uint32_t lane, bool open, Time now);

 private:
  enum class State : uint8_t { kClosed, kOrdered, kActive, kDraining, kRetired };

  struct Lane {
    double rate() const { return recentBytes / recentShare; }
    bool measured() const { return recentShare > 0; }

    State state = State::kClosed;
    uint32_t strikes = 0;
    uint32_t slices = 0;
    uint64_t lastTurn = 0;
    uint64_t backlog = 0;
    double shareAtLastNews = 0;
    double recentBytes = 0;
    double recentShare = 0;
  };

  void advanceShare(Time now);
  void review(Time now);
  std::optional<uint32_t> freePlace() const;
  double bestRate() const;

  const Rules rules_;
  std::array<Lane, kMaxLanesPerRoute> lanes_;
  uint32_t places_ = 0;  // none beyond these has been used
  uint32_t active_ = 0;
  uint32_t last_ = 0;
  uint32_t followers_ = 0;
  uint64_t turns_ = 0;

  // Seconds that each busy lane has had the route to itself, if they share it evenly. Measured against plain time, the
  // lane that is used less would seem slower, because it is seldom alone.
  double share_ = 0;
  Time shareAt_{};
  uint32_t busy_ = 0;

  uint64_t unreviewedBytes_ = 0;
  bool uneven_ = false;
  std::optional<uint32_t> changing_;  // one place at a time
  Time nextChange_{};
  Duration pause_{};
};

}  // namespace braid
