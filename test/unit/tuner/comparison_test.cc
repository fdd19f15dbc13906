// What `braid check` and `braid tune` call a difference, and the values that the check sends.
#include "cli/measure/comparison.h"

#include <gmock/gmock.h>

#include "cli/measure/values.h"
#include "common/error.h"

namespace braid::measure {
namespace {

TEST(SpeedComparison, SeesAGainThroughOneBadRoundButNotInNoise) {
  const auto differenceOf = [](std::vector<double> baseline, std::vector<double> candidate) {
    return SizeComparison{1, std::move(baseline), std::move(candidate)}.difference();
  };
  EXPECT_EQ(differenceOf({20, 21, 22}, {10, 11, 90}), Difference::kFaster);
  EXPECT_EQ(differenceOf({10, 11, 90}, {20, 21, 22}), Difference::kSlower);
  EXPECT_EQ(differenceOf({10, 20, 21}, {11, 12, 22}), Difference::kNone);
  EXPECT_EQ(differenceOf({21, 21, 21}, {20, 20, 20}), Difference::kNone);
}

TEST(SpeedComparison, NamesEachRunOfSizes) {
  SpeedComparison comparison{tuner::Op::kAllToAll};
  for (uint64_t bytes = 1024; const double us : {5, 8, 10, 15, 4}) comparison.sizes.push_back({bytes *= 2, {10}, {us}});
  EXPECT_EQ(describe(comparison),
            "up to 2.50 times as fast at 2 KiB to 4 KiB, 32 KiB; up to 1.50 times as slow at 16 KiB");
}

TEST(CheckedValues, FindABlockThatIsStaleMisplacedOrFromAnotherRank) {
  constexpr ptrdiff_t kBlock = 4;
  const auto outputOfRankOne = [](std::array<int, 2> senders, ptrdiff_t block, uint32_t run) {
    std::vector<uint32_t> output;
    for (const int sender : senders) {
      std::vector<uint32_t> input(2 * kBlock);
      CheckedValues{sender, 2, run}.fill(input);
      output.insert(output.end(), input.begin() + block * kBlock, input.begin() + (block + 1) * kBlock);
    }
    return output;
  };
  const auto verify = [](const std::vector<uint32_t>& output) {
    CheckedValues{1, 2, 7}.verify(tuner::Op::kAllToAll, output);
  };
  EXPECT_NO_THROW(verify(outputOfRankOne({0, 1}, 1, 7)));
  EXPECT_THROW(verify(outputOfRankOne({0, 1}, 1, 6)), Error);
  EXPECT_THROW(verify(outputOfRankOne({0, 1}, 0, 7)), Error);
  EXPECT_THROW(verify(outputOfRankOne({1, 1}, 1, 7)), Error);
}

}  // namespace
}  // namespace braid::measure
