#include "net/cc/bottleneck_detector.h"

#include <gtest/gtest.h>

#include <array>

namespace braid::test {
namespace {

// Two rails that claim 10 GB/s and always have work.
class TwoRails : public testing::Test {
 protected:
  using Rates = std::array<double, 2>;  // in GB/s

  // Returns the mean rate.
  double run(double seconds, Rates alone, Rates together) {
    constexpr double kTick = 0.01;
    double bytes = 0;
    for (int tick = 0; tick < static_cast<int>(seconds / kTick); ++tick) {
      const std::optional<size_t> soleRail = detector_.soleRail();
      for (size_t rail = 0; rail < rails_.size(); ++rail) {
        rails_[rail].busy = !soleRail || *soleRail == rail;
        if (!rails_[rail].busy) continue;
        const double sent = (soleRail ? alone : together)[rail] * 1e9 * kTick;
        rails_[rail].bytes += sent;
        rails_[rail].seconds += kTick;
        bytes += sent;
      }
      findings_ += detector_.review(rails_) ? 1 : 0;
      trials_ += !soleRail && detector_.soleRail() ? 1 : 0;
    }
    return bytes / seconds / 1e9;
  }

  BottleneckDetector detector_;
  std::array<BottleneckDetector::Work, 2> rails_{{{.nominalRate = 10e9}, {.nominalRate = 10e9}}};
  int findings_ = 0;
  int trials_ = 0;
};

TEST_F(TwoRails, ThatSlowEachOtherComeCloseToTheBetterOneAlone) {
  run(4, {4, 8}, {2, 4});
  EXPECT_GT(run(600, {4, 8}, {2, 4}), 7.99);
  EXPECT_EQ(findings_, 1);
  run(90, {4, 8}, {4, 8});
  EXPECT_NEAR(run(10, {4, 8}, {4, 8}), 12, 0.01);
}

TEST_F(TwoRails, ThatBeatOnesNominalSpeedAreNeverTried) {
  run(600, {9, 4}, {9, 4});
  EXPECT_EQ(trials_, 0);
}

TEST_F(TwoRails, ThatAreOnlySlowLoseUnderOnePercentToTrialsAndEverLess) {
  EXPECT_GT(run(3, {2, 1}, {2, 1}), 0.99 * 3);
  EXPECT_GT(run(600, {2, 1}, {2, 1}), 0.999 * 3);
  EXPECT_GT(trials_, 3);
  EXPECT_EQ(findings_, 0);
}

TEST_F(TwoRails, AreNotPartedByALoadThatEndsDuringTheTrial) {
  while (!detector_.soleRail()) run(0.01, {2, 1}, {2, 1});
  EXPECT_GT(run(1, {6, 3}, {6, 3}), 8.5);
  EXPECT_EQ(findings_, 0);
}

TEST_F(TwoRails, AreBothUsedAgainAtOnceIfTheOneThatIsAloneSlowsDown) {
  run(30, {4, 8}, {2, 4});
  ASSERT_EQ(detector_.soleRail(), 1U);
  run(0.3, {4, 1}, {4, 1});
  EXPECT_GT(run(1, {4, 1}, {4, 1}), 4.9);
}

}  // namespace
}  // namespace braid::test
