#include "cli/trace/clocks.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

namespace braid::trace {
namespace {

constexpr double kUnbounded = HUGE_VAL;
constexpr double kLeastSlack = 250;
constexpr double kMostDrift = 1e-3;  // twice what NTP ever applies

// With offsets x, the quickest message between two clocks demands x[from] <= x[to] + delay.
struct Bound {
  size_t from;
  size_t to;
  double delay;
};

std::vector<Bound> boundsOf(std::span<const Crossing> crossings, const std::vector<Correction>& corrections) {
  std::map<std::pair<size_t, size_t>, double> quickest;
  for (const auto& [from, to, sent, arrived] : crossings) {
    const double delay = corrections[to].apply(arrived) - corrections[from].apply(sent);
    double& least = quickest.try_emplace({from, to}, delay).first->second;
    least = std::min(least, delay);
  }
  std::vector<Bound> bounds;
  bounds.reserve(quickest.size());
  for (const auto& [ends, delay] : quickest) bounds.push_back({ends.first, ends.second, delay});
  return bounds;
}

// Bellman and Ford's: lowers the senders' offsets, or raises the receivers', until all bounds hold to within `slack`.
enum class AdjustedSide { kSenders, kReceivers };

bool settle(std::vector<double>& offsets, std::span<const Bound> bounds, double slack, AdjustedSide move) {
  for (size_t pass = 0; pass <= offsets.size(); ++pass) {
    bool moved = false;
    for (const auto& [from, to, delay] : bounds) {
      // Also false between two that are unbounded, and for what is only rounding.
      if (!(offsets[from] - offsets[to] > delay + slack + 0.25)) continue;
      if (move == AdjustedSide::kSenders) {
        offsets[from] = offsets[to] + delay + slack;
      } else {
        offsets[to] = offsets[from] - delay - slack;
      }
      moved = true;
    }
    if (!moved) return true;
  }
  return false;
}

struct ClockFit {
  std::vector<Correction> corrections;
  double slack = 0;  // by which a message may still arrive before it is sent
};

ClockFit fitOffsets(std::span<const Crossing> crossings, std::vector<Correction> corrections) {
  const std::vector<Bound> bounds = boundsOf(crossings, corrections);
  const size_t clocks = corrections.size();
  double slack = 0;
  for (std::vector<double> trial(clocks); !settle(trial, bounds, slack, AdjustedSide::kReceivers);
       trial.assign(clocks, 0)) {
    slack = std::max(2 * slack, kLeastSlack);
  }
  std::vector<double> highest(clocks, kUnbounded);
  std::vector<double> lowest(clocks, -kUnbounded);
  highest[0] = lowest[0] = 0;
  settle(highest, bounds, slack, AdjustedSide::kSenders);
  settle(lowest, bounds, slack, AdjustedSide::kReceivers);

  std::vector<double> offsets(clocks);
  for (size_t i = 0; i < clocks; ++i) {
    const bool bounded = std::isfinite(highest[i]) && std::isfinite(lowest[i]);
    offsets[i] = bounded ? (highest[i] + lowest[i]) / 2 : std::min(std::max(0.0, lowest[i]), highest[i]);
    corrections[i].doubt = bounded ? std::optional((highest[i] - lowest[i]) / 2 + slack) : std::nullopt;
  }
  settle(offsets, bounds, slack, AdjustedSide::kReceivers);
  for (size_t i = 0; i < clocks; ++i) corrections[i].offset += offsets[i] - offsets[0];
  return {std::move(corrections), slack};
}

// From the offsets that fit the first `count` crossings, and those that fit the last.
std::vector<Correction> withDrift(std::span<const Crossing> crossings, size_t count, std::vector<Correction> rough) {
  const auto middleOf = [&](std::span<const Crossing> part) {
    return (rough[part.front().from].apply(part.front().sent) + rough[part.back().from].apply(part.back().sent)) / 2;
  };
  const double from = middleOf(crossings.first(count));
  const double span = middleOf(crossings.last(count)) - from;
  const ClockFit early = fitOffsets(crossings.first(count), rough);
  const ClockFit late = fitOffsets(crossings.last(count), rough);
  for (size_t i = 0; i < rough.size(); ++i) {
    const Correction& before = early.corrections[i];
    const Correction& after = late.corrections[i];
    if (!before.doubt || !after.doubt || span <= 0) continue;
    rough[i] = {before.offset, std::clamp((after.offset - before.offset) / span, -kMostDrift, kMostDrift),
                from - before.offset};
  }
  return rough;
}

}  // namespace

std::vector<Correction> alignClocks(size_t clocks, std::vector<Crossing> crossings) {
  if (clocks == 0) return {};
  const ClockFit steady = fitOffsets(crossings, std::vector<Correction>(clocks));
  if (steady.slack == 0) return steady.corrections;

  std::ranges::sort(crossings, {}, [&](const Crossing& c) { return steady.corrections[c.from].apply(c.sent); });
  ClockFit best = steady;
  for (size_t count = crossings.size() / 4; count >= 2 && best.slack > 0; count /= 4) {
    ClockFit drifting = fitOffsets(crossings, withDrift(crossings, count, steady.corrections));
    if (drifting.slack < best.slack) best = std::move(drifting);
  }
  return best.corrections;
}

}  // namespace braid::trace
