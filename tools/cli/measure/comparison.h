// The speed of a candidate beside a baseline's, from rounds that ran in turn: what counts as a difference, in words and
// as a plot.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tuner/choice.h"

namespace braid::measure {

enum class Difference { kNone, kFaster, kSlower };

// Each side has a time for each round, and at least one.
struct SizeComparison {
  double speedup() const;
  Difference difference() const;

  uint64_t bytes = 0;
  std::vector<double> baselineUs;
  std::vector<double> candidateUs;
};

struct SpeedComparison {
  bool has(Difference difference) const;

  tuner::Op op;
  std::vector<SizeComparison> sizes;  // the smallest first
};

// "up to 2.31 times as fast at 1 MiB to 64 MiB; up to 1.20 times as slow at 4 KiB"
std::string describe(const SpeedComparison& comparison);

// An SVG with a panel for each collective.
std::string plotSpeedups(std::string_view title, std::span<const SpeedComparison> comparisons);

}  // namespace braid::measure
