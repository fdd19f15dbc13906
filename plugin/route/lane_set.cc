#include "route/lane_set.h"

#include <algorithm>
#include <limits>
#include <span>
#include <utility>

namespace braid {
namespace {

using namespace std::chrono_literals;

// A lane's past fades over this many of its bytes. Less than a sample would show only its latency.
constexpr double kMemoryBytes = 1 << 20;
constexpr uint64_t kLeastSampleBytes = 16 << 10;

// Smaller differences are noise.
constexpr double kAsGood = 0.8;
constexpr double kSlow = 0.6;

constexpr uint64_t kReviewBytes = 2 << 20;
constexpr uint32_t kStrikes = 3;
constexpr uint64_t kLongestRest = 32;  // in chains: a lane that is passed over must still be measured
constexpr uint32_t kMostFollowers = 32;

// Where no path is better than another, changes must die down.
constexpr Duration kShortestPause = 1ms;
constexpr Duration kPauseAfterFailure = 1s;
constexpr Duration kLongestPause = 60s;

}  // namespace

LaneSet::LaneSet(uint32_t open, const Rules& rules) : rules_(rules), places_(open), active_(open) {
  for (uint32_t lane = 0; lane < open; ++lane) lanes_[lane].state = State::kActive;
}

double LaneSet::bestRate() const {
  double best = 0;
  for (const Lane& lane : std::span(lanes_).first(places_)) {
    if (lane.state == State::kActive && lane.measured()) best = std::max(best, lane.rate());
  }
  return best;
}

uint32_t LaneSet::choose(uint32_t bytes, bool follows) {
  const Lane& previous = lanes_[last_];
  if (follows && !uneven_ && previous.state == State::kActive && previous.slices != 0 &&
      ++followers_ % kMostFollowers != 0) {
    return last_;
  }
  const double best = bestRate();
  double earliest = std::numeric_limits<double>::infinity();
  uint32_t chosen = 0;
  for (uint32_t step = 1; step <= places_; ++step) {  // among equals, the next in turn
    const uint32_t index = (last_ + step) % places_;
    const Lane& lane = lanes_[index];
    if (lane.state != State::kActive) continue;
    const double speed = lane.measured() ? std::min(1.0, lane.rate() / (kAsGood * best)) : 1;
    const bool rested = lane.slices == 0 && turns_ - lane.lastTurn > kLongestRest;
    const double finish = rested ? 0 : static_cast<double>(lane.backlog + bytes) / speed;
    if (finish < earliest) {
      earliest = finish;
      chosen = index;
    }
  }
  lanes_[chosen].lastTurn = ++turns_;
  return last_ = chosen;
}

void LaneSet::advanceShare(Time now) {
  if (busy_ != 0) share_ += toSeconds(now - shareAt_) / busy_;
  shareAt_ = now;
}

void LaneSet::onPosted(uint32_t index, uint32_t slices, uint64_t bytes, Time now) {
  Lane& lane = lanes_[index];
  lane.backlog += bytes;
  if (std::exchange(lane.slices, lane.slices + slices) != 0) return;
  advanceShare(now);
  ++busy_;
  lane.shareAtLastNews = share_;
}

void LaneSet::onDelivered(uint32_t index, uint32_t slices, uint64_t bytes, Time now) {
  Lane& lane = lanes_[index];
  advanceShare(now);
  lane.backlog -= bytes;
  lane.slices -= slices;
  if (lane.slices == 0) --busy_;
  const double taken = share_ - std::exchange(lane.shareAtLastNews, share_);
  if (bytes < kLeastSampleBytes) return;
  const double kept = kMemoryBytes / (kMemoryBytes + static_cast<double>(bytes));
  lane.recentBytes = lane.recentBytes * kept + static_cast<double>(bytes);
  lane.recentShare = lane.recentShare * kept + taken;
  unreviewedBytes_ += bytes;
  if (unreviewedBytes_ >= kReviewBytes) review(now);
}

void LaneSet::review(Time now) {
  unreviewedBytes_ = 0;
  const double best = bestRate();
  std::optional<uint32_t> slowest;
  uneven_ = false;
  for (uint32_t index = 0; index < places_; ++index) {
    Lane& lane = lanes_[index];
    if (lane.state != State::kActive || !lane.measured()) continue;
    uneven_ |= lane.rate() < kAsGood * best;
    lane.strikes = lane.rate() < kSlow * best ? lane.strikes + 1 : 0;
    if (lane.strikes >= kStrikes && (!slowest || lane.rate() < lanes_[*slowest].rate())) slowest = index;
  }
  if (changing_ || now < nextChange_) return;
  if (active_ < rules_.wanted || (slowest && active_ < rules_.most)) {
    changing_ = freePlace();
  } else if (slowest && rules_.repath) {
    // The first lane stays, for adverts and credit, so its successor needs another place.
    changing_ = *slowest == 0 ? freePlace() : slowest;
    if (!changing_) return;
    lanes_[*slowest].state = *slowest == 0 ? State::kRetired : State::kDraining;
    --active_;
    pause_ = std::clamp(2 * pause_, kShortestPause, kLongestPause);
  } else if (!uneven_) {
    pause_ /= 2;
  }
}

std::optional<uint32_t> LaneSet::freePlace() const {
  const auto* found =
      std::find_if(lanes_.begin(), lanes_.end(), [](const Lane& lane) { return lane.state == State::kClosed; });
  return found == lanes_.end() ? std::nullopt : std::optional<uint32_t>(found - lanes_.begin());
}

void LaneSet::wantOpen(Time now) {
  if (lanes_.front().state == State::kClosed && now >= nextChange_) changing_ = 0;
}

std::optional<uint32_t> LaneSet::takeWish() {
  if (!changing_) return std::nullopt;
  Lane& lane = lanes_[*changing_];
  if (lane.state == State::kOrdered || lane.slices != 0) return std::nullopt;
  lane = {.state = State::kOrdered, .lastTurn = turns_};
  return changing_;
}

void LaneSet::onOrder(uint32_t lane, bool open, Time now) {
  lanes_[lane].state = open ? State::kActive : State::kClosed;
  if (open) {
    ++active_;
    places_ = std::max(places_, lane + 1);
  } else {
    pause_ = std::clamp(2 * pause_, kPauseAfterFailure, kLongestPause);
  }
  changing_.reset();
  nextChange_ = now + pause_;
}

}  // namespace braid
