#include "net/cc/lane_balancer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "common/bits.h"
#include "net/cc/params.h"

namespace braid {

uint32_t LaneBalancer::chooseEmptiest(bool follows) {
  if (follows && has(active_, last_) && lanes_[last_].slices != 0 && ++followers_ % Params::kMostFollowers != 0)
    return last_;
  const int next = static_cast<int>(last_) + 1;  // among equals, the next in turn
  uint64_t least = UINT64_MAX;
  last_ = 0;
  forEachBit(std::rotr(active_, next), [&](uint32_t step) {
    const uint32_t lane = (next + step) % std::numeric_limits<uint32_t>::digits;
    if (lanes_[lane].backlog >= least) return;
    least = lanes_[lane].backlog;
    last_ = lane;
  });
  return last_;
}

uint32_t LaneBalancer::chooseInTurn(bool follows) {
  if (follows && has(active_, last_) && ++followers_ % Params::kMostFollowers != 0) return last_;
  const uint32_t later = active_ & ~1U << last_;
  return last_ = std::countr_zero(later != 0 ? later : active_);
}

uint32_t LaneBalancer::chooseByWeight(uint32_t bytes) {
  const auto endOf = [&](uint32_t lane) { return lanes_[lane].turn + bytes / lanes_[lane].weight; };
  uint32_t chosen = std::countr_zero(active_);
  forEachBit(active_, [&](uint32_t lane) {
    if (endOf(lane) < endOf(chosen)) chosen = lane;
  });
  turn_ = lanes_[chosen].turn = endOf(chosen);
  return chosen;
}

void LaneBalancer::onSprayedRtt(uint32_t lane, double seconds) {
  if (seconds <= 0) return;
  leastRtt_ = std::min(leastRtt_, seconds);
  usualRtt_ = usualRtt_ == 0 ? seconds : usualRtt_ + Params::kRttGain * (seconds - usualRtt_);
  const double lead = std::max(1 - seconds / usualRtt_, -2.0);
  // A light lane is measured seldom, so each time counts for more.
  double& weight = lanes_[lane].weight;
  weight *= std::exp(Params::kWeightGain * lead / std::sqrt(weight));
  weight += Params::kEveningOut * (1 - weight);

  double heaviest = weight;
  forEachBit(active_, [&](uint32_t other) { heaviest = std::max(heaviest, lanes_[other].weight); });
  forEachBit(active_, [&](uint32_t other) {
    lanes_[other].weight = std::max(Params::kLeastWeight, lanes_[other].weight / heaviest);
  });
}

double LaneBalancer::sprayHorizon() const {
  return std::max(Params::kLoopSeconds, std::isinf(leastRtt_) ? 0 : Params::kRttsInWindow * leastRtt_);
}

void LaneBalancer::advanceShare(uint32_t connections, Time now) {
  if (busy_ != 0) share_ += toSeconds(now - shareAt_) / (busy_ + std::max(connections, 1U) - 1);
  shareAt_ = now;
}

void LaneBalancer::onPosted(uint32_t index, uint32_t slices, uint64_t bytes, uint32_t connections, Time now) {
  LaneLoad& lane = lanes_[index];
  lane.backlog += bytes;
  if (std::exchange(lane.slices, lane.slices + slices) != 0) return;
  advanceShare(connections, now);
  ++busy_;
  lane.shareAtLastNews = share_;
}

void LaneBalancer::onDelivered(uint32_t index, uint32_t slices, uint64_t bytes, uint32_t connections, Time now) {
  LaneLoad& lane = lanes_[index];
  advanceShare(connections, now);
  lane.backlog -= bytes;
  lane.slices -= slices;
  if (lane.slices == 0) --busy_;
  const double taken = share_ - std::exchange(lane.shareAtLastNews, share_);
  if (bytes < kMaxUnscheduledBytes) return;  // that shows only its latency
  const double kept = Params::kReviewBytes / (Params::kReviewBytes + static_cast<double>(bytes));
  lane.recentBytes = lane.recentBytes * kept + static_cast<double>(bytes);
  lane.recentShare = lane.recentShare * kept + taken;
  unreviewedBytes_ += bytes;
  unreviewedLanes_ |= bit(index);
}

bool LaneBalancer::isDueForReview() const { return unreviewedBytes_ >= Params::kReviewBytes; }

// 0 if it has not been measured.
double LaneBalancer::speedOf(uint32_t index, bool spraying) const {
  const LaneLoad& lane = lanes_[index];
  if (lane.recentShare <= 0) return 0;
  return spraying ? lane.weight : lane.recentBytes / lane.recentShare;
}

bool LaneBalancer::review(bool spraying, bool congested, Time now) {
  unreviewedBytes_ = 0;
  // One unlucky turn of a lane that is seldom used must not count at every review.
  const uint32_t measured = std::exchange(unreviewedLanes_, 0) | (spraying ? active_ : 0);
  uint32_t lanes = 0;
  double best = 0;
  forEachBit(active_, [&](uint32_t lane) {
    ++lanes;
    best = std::max(best, speedOf(lane, spraying));
  });
  uint32_t slowest = 0;
  double least = 1;
  forEachBit(active_, [&](uint32_t lane) {
    const double speed = speedOf(lane, spraying);
    const double ofBest = speed == 0 ? 1 : speed / best;
    const bool isSlow = ofBest < (spraying ? Params::kSlowWeight : Params::kSlowShare);
    lanes_[lane].strikes = isSlow ? lanes_[lane].strikes + (has(measured, lane) ? 1 : 0) : 0;
    if (ofBest < least) slowest = lane;
    least = std::min(least, ofBest);
  });
  const bool uneven = least < Params::kUnevenShare && (spraying || congested);
  const bool staysSlow = lanes_[slowest].strikes >= Params::kPatience;
  if (changing_ || !changes_.isOver(now)) return staysSlow;

  const bool mayGrow = lanes < rules_.wanted || (lanes < rules_.most && uneven && (spraying || staysSlow));
  const bool mayReplace = uneven && staysSlow && rules_.repath;
  // Where no lane can be spared, one can still be replaced.
  if (mayGrow && !(refused_ && mayReplace && slowest != 0)) {
    changing_ = freeIndex();
  } else if (mayReplace) {
    replace(slowest);
  } else if (!uneven) {
    changes_.ease();
  }
  return staysSlow;
}

// The first lane stays open, for CTS messages and credit, so its successor needs another index.
void LaneBalancer::replace(uint32_t lane) {
  changing_ = lane == 0 ? freeIndex() : lane;
  if (!changing_) return;
  replacingFirst_ = lane == 0;
  if (!replacingFirst_) active_ &= ~(1U << lane);
  changes_.lengthen(Params::kShortestLanePause, Params::kLongestLanePause);
}

std::optional<uint32_t> LaneBalancer::freeIndex() const {
  const auto* found =
      std::find_if(lanes_.begin(), lanes_.end(), [](const LaneLoad& lane) { return lane.state == LaneState::kClosed; });
  return found == lanes_.end() ? std::nullopt : std::optional<uint32_t>(found - lanes_.begin());
}

std::optional<uint32_t> LaneBalancer::laneToOpen() const {
  return changing_ && lanes_[*changing_].state != LaneState::kOpening ? changing_ : std::nullopt;
}

void LaneBalancer::onLane(uint32_t lane, bool open, Time now) {
  lanes_[lane].state = open ? LaneState::kOpen : LaneState::kClosed;
  if (changing_ != lane) {
    active_ |= open ? bit(lane) : 0;
    return;
  }
  if (open) {
    active_ = (replacingFirst_ ? active_ & ~1U : active_) | 1U << lane;
    lanes_[lane].turn = turn_;
    if (refused_) changes_.forgive();
  } else {
    changes_.lengthen(Params::kPauseAfterRefusal, Params::kLongestLanePause);
  }
  refused_ = !open;
  replacingFirst_ = false;
  changing_.reset();
  changes_.start(now);
}

}  // namespace braid
