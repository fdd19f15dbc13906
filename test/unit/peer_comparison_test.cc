#include "net/cc/peer_comparison.h"

#include <gtest/gtest.h>

#include "net/cc/rail_load.h"
#include "net/transport/events.h"

namespace braid::test {
namespace {

class ComparedRail : public testing::Test {
 protected:
  // Returns how often the verdict changed.
  int run(int seconds, double rate, const std::vector<double>& peers, double queued = 1) {
    int changes = 0;
    for (int second = 0; second < seconds; ++second, now_ += Params::kComparedEvery) {
      if (rate != 0) rail_.onSample({.bytes = rate, .busySeconds = 1, .queuedSeconds = queued}, now_);
      for (size_t peer = 0; peer < peers.size(); ++peer) rail_.onPeersRate(std::to_string(peer), peers[peer], now_);
      changes += rail_.review(fastestRate_, now_) ? 1 : 0;
    }
    return changes;
  }

  Time now_{std::chrono::hours(1)};
  double fastestRate_ = 400;
  PeerComparison rail_;
};

TEST_F(ComparedRail, ThatSlowsDownIsNamedOnceAndClearedOnlyByEvidence) {
  EXPECT_EQ(run(60, 100, {100, 100}), 0);
  EXPECT_EQ(run(15, 60, {100, 95}), 1);
  EXPECT_EQ(run(60, 0, {}) + run(60, 78, {100, 100}), 0);
  EXPECT_TRUE(rail_.isSlow());
  EXPECT_EQ(run(6, 100, {100, 100}), 1);
  EXPECT_FALSE(rail_.isSlow());
}

TEST_F(ComparedRail, IsNotSlowForWantOfWorkNorBesideOneFastPeer) {
  EXPECT_EQ(run(60, 10, {100, 100}, /*queued=*/0), 0);
  EXPECT_EQ(run(60, 10, {100, 10}), 0);
  EXPECT_EQ(run(60, 10, {100}), 0);
}

TEST_F(ComparedRail, IsNotJudgedBesideAFarFasterOne) {
  fastestRate_ = 5000;
  EXPECT_EQ(run(60, 30, {100, 100}), 0);
}

TEST(ControlMessage, CarriesAnyRateToWithinTwoPercent) {
  for (const double rate : {1e3, 15e6, 1e11, 1e13}) {
    const ControlMessage sent{ControlMessage::kRate, 0, ControlMessage::serialOf(rate), 1};
    EXPECT_NEAR(ControlMessage::decode(sent.encode()).rate() / rate, 1, 0.02);
  }
}

}  // namespace
}  // namespace braid::test
