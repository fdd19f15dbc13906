// Aligns the clocks of several hosts, from the fact that nothing arrives before it is sent. Pure; in nanoseconds.
#pragma once

#include <optional>
#include <vector>

namespace braid::trace {

// A message between two clocks, with each one's reading.
struct Crossing {
  size_t from;
  size_t to;
  double sent;
  double arrived;
};

// From a clock's readings to those of clock 0.
struct Correction {
  double apply(double reading) const { return reading + offset + drift * (reading - pivot); }

  double offset = 0;
  double drift = 0;
  double pivot = 0;
  std::optional<double> doubt;  // either way; nothing unless messages lead both from clock 0 to it and back
};

// An offset for each clock, in the middle of what the crossings allow, and a drift only if no offsets fit them all.
// A clock that they bound on one side at most is moved no further than they demand.
std::vector<Correction> alignClocks(size_t clocks, std::vector<Crossing> crossings);

}  // namespace braid::trace
