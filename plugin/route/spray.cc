#include "route/spray.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/bits.h"

namespace braid {
namespace {

constexpr double kWeightGain = 0.07;
constexpr double kUsualGain = 0.1;
constexpr double kEveningOut = 0.001;  // equal delays would leave the weights wherever they are
constexpr double kLeastWeight = 0.03;  // a lane must still be measured
constexpr double kFirstWeight = 0.5;

constexpr double kLeastHorizon = 48e-6;
constexpr double kRoundTripsInHorizon = 1.5;

}  // namespace

uint32_t Spray::choose(LaneMask lanes, uint32_t bytes) {
  const auto endOf = [&](uint32_t lane) { return lanes_[lane].turn + bytes / lanes_[lane].weight; };
  uint32_t chosen = std::countr_zero(lanes);
  forEachBit(lanes, [&](uint32_t lane) {
    if (endOf(lane) < endOf(chosen)) chosen = lane;
  });
  turn_ = lanes_[chosen].turn = endOf(chosen);
  return chosen;
}

void Spray::onDelivered(LaneMask lanes, uint32_t lane, double seconds) {
  if (seconds <= 0) return;
  leastSeconds_ = std::min(leastSeconds_, seconds);
  usualSeconds_ = usualSeconds_ == 0 ? seconds : usualSeconds_ + kUsualGain * (seconds - usualSeconds_);
  const double lead = std::max(1 - seconds / usualSeconds_, -2.0);
  // A light lane is measured seldom, so each time counts for more.
  double& weight = lanes_[lane].weight;
  weight *= std::exp(kWeightGain * lead / std::sqrt(weight));
  weight += kEveningOut * (1 - weight);

  double heaviest = weight;
  forEachBit(lanes, [&](uint32_t other) { heaviest = std::max(heaviest, lanes_[other].weight); });
  forEachBit(lanes,
             [&](uint32_t other) { lanes_[other].weight = std::max(kLeastWeight, lanes_[other].weight / heaviest); });
}

void Spray::onNewLane(uint32_t lane) { lanes_[lane] = {kFirstWeight, turn_}; }

double Spray::horizon() const {
  return std::isinf(leastSeconds_) ? kLeastHorizon : std::max(kLeastHorizon, kRoundTripsInHorizon * leastSeconds_);
}

}  // namespace braid
