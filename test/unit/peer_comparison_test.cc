#include "net/cc/peer_comparison.h"

#include <gtest/gtest.h>

#include "net/cc/rail_load.h"
#include "net/route/rate_report.h"

namespace braid::test {
namespace {

using Report = PeerComparison::Report;

class ComparedRail : public testing::Test {
 protected:
  // Rates are in MB/s. Returns how often the verdict changed.
  int run(int seconds, double rate, const std::vector<Report>& peers, double queued = 1) {
    int changes = 0;
    for (int second = 0; second < seconds; ++second, now_ += Params::kComparedEvery) {
      work_.bytes += rate * kUnit;
      work_.busySeconds += rate != 0 ? 1 : 0;
      work_.queuedSeconds += rate != 0 ? queued : 0;
      rail_.onWork(work_, /*received=*/0, now_);
      for (int host = 0; Report report : peers) {
        report.rate *= kUnit;
        if (sendsToThem_) rail_.onSendingTo(std::to_string(host));
        rail_.onReport(std::to_string(host++), report, now_);
      }
      changes += rail_.review(fastestRate_ * kUnit) ? 1 : 0;
    }
    return changes;
  }

  static constexpr double kUnit = 1e6;
  Time now_{std::chrono::hours(1)};
  RailWork work_;
  double fastestRate_ = 400;
  bool sendsToThem_ = true;
  PeerComparison rail_;
};

TEST_F(ComparedRail, ThatSlowsDownIsNamedOnceAndClearedOnlyByEvidence) {
  EXPECT_EQ(run(60, 100, {{100}, {100}}), 0);
  EXPECT_EQ(run(20, 60, {{100}, {95}}), 1);
  EXPECT_EQ(run(60, 0, {}) + run(60, 78, {{100}, {100}}), 0);
  EXPECT_TRUE(rail_.isSlow());
  EXPECT_EQ(run(6, 100, {{100}, {100}}), 1);
  EXPECT_FALSE(rail_.isSlow());
}

TEST_F(ComparedRail, IsNotSlowForWantOfWorkNorBesideOneFastPeer) {
  EXPECT_EQ(run(60, 10, {{100}, {100}}, /*queued=*/0), 0);
  EXPECT_EQ(run(60, 10, {{100}, {10}}), 0);
  EXPECT_EQ(run(60, 10, {{100}}), 0);
}

TEST_F(ComparedRail, IsNotSlowWhileItWaitsForAFullPort) {
  EXPECT_EQ(run(60, 50, {{100, 0.3}, {100, 0.9}}), 0);
  EXPECT_EQ(run(60, 20, {{100, 0.2}, {100, 0.2}, {20, 0.5}}), 0);
  EXPECT_EQ(run(60, 50, {{100, 0.3}, {100, 0.5}}), 1);
}

// The host before it in a ring receives at full speed, and makes up on this rail for what its own cannot send.
TEST_F(ComparedRail, IsNotExcusedByAFullPortThatItSendsNothingTo) {
  sendsToThem_ = false;
  EXPECT_EQ(run(20, 20, {{.rate = 100, .utilisation = 0.95, .isRelayed = true}}), 1);
}

TEST_F(ComparedRail, IsNotSlowBesideOnePeerThatBurstsMayFlatter) {
  EXPECT_EQ(run(60, 100, {{.rate = 146, .isRelayed = true}}), 0);
}

TEST_F(ComparedRail, BetweenTwoSlowLinksIsNamedAndPassesNothingOn) {
  EXPECT_EQ(run(60, 20, {{100}}), 0);
  EXPECT_TRUE(rail_.report().value_or(Report{}).isRelayed);
  EXPECT_EQ(run(20, 20, {{.rate = 100, .isRelayed = true}}), 1);
  EXPECT_FALSE(rail_.report().value_or(Report{.isRelayed = true}).isRelayed);
  EXPECT_EQ(run(60, 20, {{20}}), 0) << "the host before it is as slow as ever";
  EXPECT_EQ(run(6, 70, {{70}}), 1) << "the job no longer fills any port";
}

TEST_F(ComparedRail, IsNotNamedForBriefLagsThatAddUp) {
  for (int episode = 0; episode < 5; ++episode)
    EXPECT_EQ(run(4, 20, {{.rate = 100, .isRelayed = true}}) + run(60, 20, {{20}}), 0);
}

TEST_F(ComparedRail, IsNamedInAJobThatMostlyComputes) { EXPECT_EQ(run(30, 20, {{100}, {100}}, /*queued=*/0.15), 1); }

TEST_F(ComparedRail, IsNotJudgedBesideAFarFasterOne) {
  fastestRate_ = 5000;
  EXPECT_EQ(run(60, 30, {{100}, {100}}), 0);
}

TEST(RateReport, TravelsToWithinTwoPercent) {
  for (const Report& sent : {Report{1e3, 0, true}, Report{15e6, 0.6}, Report{1e11, 1, true}, Report{1e13, 7}}) {
    const ControlMessage message = ControlMessage::decode(encodeRate(0, sent, /*sharers=*/8).encode());
    const Report received = decodeRate(message, 8).value_or(Report{});
    EXPECT_NEAR(received.rate / sent.rate, 1, 0.02);
    EXPECT_NEAR(received.utilisation, std::min(sent.utilisation, 1.0), 0.02);
    EXPECT_EQ(received.isRelayed, sent.isRelayed);
    EXPECT_FALSE(decodeRate(message, 4));
  }
}

}  // namespace
}  // namespace braid::test
