// The words that `braid check` sends, and those that must arrive. Pure.
#pragma once

#include <cstdint>
#include <span>

#include "tuner/choice.h"

namespace braid::measure {

// Of one rank in one all-to-all or all-reduce. No two `run`s share their words, so stale data is wrong data.
struct CheckedValues {
  void fill(std::span<uint32_t> input) const;
  // Throws, with the count and the first place, if a word is wrong.
  void verify(tuner::Op op, std::span<const uint32_t> output) const;

  int rank;
  int ranks;
  uint32_t run;
};

}  // namespace braid::measure
