#include "net/cc/controller.h"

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
      const std::optional<size_t> sole = soleRail();
      for (size_t rail = 0; rail < rails_.size(); ++rail) {
        if (sole && *sole != rail) continue;
        const double sent = (sole ? alone : together)[rail] * 1e9 * kTick;
        rails_[rail].bytes += sent;
        rails_[rail].busySeconds += kTick;
        rails_[rail].queuedSeconds += queued_ ? kTick : 0;
        bytes += sent;
      }
      controller_.review(rails_);
    }
    return bytes / seconds / 1e9;
  }

  const Experiment& experiment() const { return controller_.keepingToOneRail(); }
  std::optional<size_t> soleRail() const {
    return experiment().isOn() ? std::optional(controller_.soleRail()) : std::nullopt;
  }

  Controller controller_;
  std::array<RailWork, 2> rails_{{{.fullRate = 10e9}, {.fullRate = 10e9}}};
  bool queued_ = true;
};

TEST_F(TwoRails, ThatSlowEachOtherComeCloseToTheBetterOneAlone) {
  run(4, {4, 8}, {2, 4});
  EXPECT_GT(run(600, {4, 8}, {2, 4}), 7.99);
  EXPECT_TRUE(experiment().isConfirmed());
  run(90, {4, 8}, {4, 8});
  EXPECT_NEAR(run(10, {4, 8}, {4, 8}), 12, 0.01);
}

TEST_F(TwoRails, ThatBeatOnesNominalSpeedAreNeverTried) {
  run(600, {9, 4}, {9, 4});
  EXPECT_EQ(experiment().trials(), 0);
}

TEST_F(TwoRails, ThatHaveNoQueueAreNeverTried) {
  queued_ = false;
  run(600, {2, 1}, {2, 1});
  EXPECT_EQ(experiment().trials(), 0);
}

TEST_F(TwoRails, ThatAreOnlySlowLoseUnderOnePercentToTrialsAndEverLess) {
  EXPECT_GT(run(3, {2, 1}, {2, 1}), 0.99 * 3);
  EXPECT_GT(run(600, {2, 1}, {2, 1}), 0.999 * 3);
  EXPECT_GT(experiment().trials(), 3);
  EXPECT_FALSE(experiment().isConfirmed());
}

TEST_F(TwoRails, AreNotPartedByALoadThatEndsDuringTheTrial) {
  while (!soleRail()) run(0.01, {2, 1}, {2, 1});
  EXPECT_GT(run(1, {6, 3}, {6, 3}), 8.5);
  EXPECT_FALSE(experiment().isConfirmed());
}

TEST_F(TwoRails, AreNotPartedAgainBecauseOneHasSlowedDown) {
  run(1, {2, 2}, {2, 2});
  ASSERT_EQ(experiment().trials(), 1);
  run(1, {2, 1}, {2, 1});
  EXPECT_EQ(experiment().trials(), 1);
}

TEST_F(TwoRails, AreJudgedOverMoreThanIsInFlight) {
  for (RailWork& rail : rails_) rail = {.bytes = 50e6, .busySeconds = 0.01, .mostInFlight = 40e6};
  EXPECT_FALSE(controller_.review(rails_));
  for (RailWork& rail : rails_) rail.bytes *= 2;
  EXPECT_TRUE(controller_.review(rails_));
}

TEST_F(TwoRails, AreBothUsedAgainAtOnceIfTheOneThatIsAloneSlowsDown) {
  run(30, {4, 8}, {2, 4});
  ASSERT_EQ(soleRail(), 1U);
  run(0.3, {4, 1}, {4, 1});
  EXPECT_GT(run(1, {4, 1}, {4, 1}), 4.9);
}

// A RoCE rail that claims 10 GB/s. Returns its Controller after a second at `rate`, which is in GB/s as `proven` is.
Controller afterSending(double rate, double proven, double shareQueued) {
  Controller controller;
  RailWork rail{.provenRate = proven * 1e9, .fullRate = 10e9, .maySpray = true};
  for (int tick = 0; tick < 100; ++tick) {
    controller.review({&rail, 1});
    rail.bytes += rate * 1e7;
    rail.busySeconds += 0.01;
    rail.queuedSeconds += 0.01 * shareQueued;
  }
  return controller;
}

TEST(Congestion, IsNotInferredFromNominalSpeedOrFromASenderThatPauses) {
  EXPECT_EQ(afterSending(5, 5, 1).spraying(0).trials(), 0) << "behind a slow PCIe link";
  EXPECT_EQ(afterSending(2, 10, 0.2).spraying(0).trials(), 0) << "behind a slow GPU";
}

TEST(Congestion, IsAQueueOnARailThatHasShownMoreAndStartsATrial) {
  const Controller controller = afterSending(2, 5, 1);
  EXPECT_TRUE(controller.isCongested(0));
  EXPECT_EQ(controller.spraying(0).evidence(), "it sent 16000 Mbit/s with slices queued, and has shown 40000 Mbit/s");
  EXPECT_FALSE(controller.spraying(0).isOn()) << "it has not paid";
}

// The share of so many samples, all with evidence, in which it is on.
double shareOn(Experiment& experiment, int samples, double without, double with) {
  int on = 0;
  for (int sample = 0; sample < samples; ++sample) {
    on += experiment.isOn() ? 1 : 0;
    experiment.onSample(experiment.isOn() ? with : without, "a queue");
  }
  return static_cast<double>(on) / samples;
}

TEST(Experiment, ThatGainsNothingIsTriedEverMoreRarelyAndNeverGivenUp) {
  Experiment experiment;
  EXPECT_LT(shareOn(experiment, 100, 1, 1), 0.1);
  EXPECT_LT(shareOn(experiment, 10'000, 1, 1), 0.003);
  shareOn(experiment, 3000, 1, 2);
  EXPECT_GT(shareOn(experiment, 10'000, 1, 2), 0.999);
}

TEST(Experiment, ThatHasPaidResumesAtOnceUnderALighterLoad) {
  Experiment experiment;
  shareOn(experiment, 1000, 10, 20);
  EXPECT_GT(shareOn(experiment, 100, 1, 2), 0.95);
}

TEST(Experiment, ThatGainedNothingIsTriedAtOnceWhenTheNetworkSlowsDown) {
  Experiment experiment;
  shareOn(experiment, 200, 10, 10);
  EXPECT_GT(shareOn(experiment, 20, 1, 8), 0.9);
}

TEST(Experiment, ThatHasPaidIsNotBlamedForANewFault) {
  Experiment experiment;
  shareOn(experiment, 10, 10, 20);
  EXPECT_EQ(shareOn(experiment, 20, 1, 8), 1);
}

TEST(Experiment, WithStrongEvidenceActsFirstAndStillHasToPay) {
  Experiment experiment(Experiment::kStrong);
  EXPECT_TRUE(experiment.mayAct());
  shareOn(experiment, 100, 1, 1);
  EXPECT_FALSE(experiment.mayAct());
  EXPECT_LT(shareOn(experiment, 10'000, 1, 1), 0.003);
}

TEST(Experiment, EndsWhenItsCauseHasGone) {
  Experiment experiment;
  shareOn(experiment, 1000, 1, 2);
  for (int sample = 0; sample < 3000; ++sample) experiment.onSample(2, "");
  EXPECT_FALSE(experiment.isOn());
}

}  // namespace
}  // namespace braid::test
