#include "cli/measure/values.h"

#include "common/error.h"

namespace braid::measure {
namespace {

// A word is its place's number times its rank's, so a sum over the ranks takes one multiplication. Both are odd, so
// the product loses no bit.
uint32_t numberOfPlace(size_t place, uint32_t run) {
  return static_cast<uint32_t>(((place + (uint64_t{run} << 40U) + 1) * 0x9e3779b97f4a7c15) >> 32U) | 1U;
}

uint32_t numberOfRank(size_t rank) { return static_cast<uint32_t>(2 * rank * (rank + 0x2545f491) + 1); }

}  // namespace

void CheckedValues::fill(std::span<uint32_t> input) const {
  for (size_t place = 0; place < input.size(); ++place) input[place] = numberOfPlace(place, run) * numberOfRank(rank);
}

void CheckedValues::verify(tuner::Op op, std::span<const uint32_t> output) const {
  uint32_t sumOfRanks = 0;
  for (int peer = 0; peer < ranks; ++peer) sumOfRanks += numberOfRank(peer);
  const size_t block = output.size() / ranks;
  size_t wrong = 0;
  size_t first = 0;
  for (size_t place = 0; place < output.size(); ++place) {
    const uint32_t expected = op == tuner::Op::kAllReduce
                                  ? numberOfPlace(place, run) * sumOfRanks
                                  : numberOfPlace(rank * block + place % block, run) * numberOfRank(place / block);
    if (output[place] != expected && wrong++ == 0) first = place;
  }
  if (wrong == 0) return;
  throw Error(Fault::kSystem, "{} of its {} values are WRONG, the first at byte {}", wrong, output.size(),
              first * sizeof(uint32_t));
}

}  // namespace braid::measure
