// The sender's and receiver's policies together, in virtual time: every run gives the same figures.
#include <gtest/gtest.h>

#include "model_network.h"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMiB = 1 << 20;

double shareOfRails(const ModelSpec& spec) {
  ModelNetwork network(spec);
  network.allToAll(8 * kMiB, 1);
  return network.allToAll(8 * kMiB, 8);
}

TEST(Weights, FillUnevenRailsThoughAcknowledgementsQueueBehindData) {
  EXPECT_GT(shareOfRails({.megabits = {32, 16, 8, 8}, .delay = 1ms}), 0.9);
  EXPECT_GT(shareOfRails({.megabits = {16, 16, 16, 16}, .delay = 1ms}), 0.9);
  EXPECT_GT(shareOfRails({.megabits = {40, 2}, .channels = 2, .delay = 1ms}), 0.9);
}

TEST(Weights, FillUnevenRailsThatSeveralPeersShare) {
  EXPECT_GT(shareOfRails({.hosts = 4, .megabits = {5000, 250}, .channels = 2, .window = 4, .batch = 1}), 0.9);
}

TEST(Weights, LeaveAHopelessRailOutAndTakeItBackWhenItRecovers) {
  ModelNetwork network({.megabits = {1000, 1}, .channels = 1});
  network.allToAll(32 * kMiB, 2);
  EXPECT_GT(network.allToAll(32 * kMiB, 2), 0.85);
  network.setRate(1, 1000);
  network.allToAll(32 * kMiB, 24);
  EXPECT_GT(network.allToAll(32 * kMiB, 2), 0.9);
}

TEST(Weights, GiveWayToARailOnTrialUnlessItCrawlsTowardsThisPeer) {
  const auto shareOnTrial = [](double megabits) {
    ModelNetwork network({.megabits = {1000, megabits}, .channels = 1, .soleRail = 1});
    network.allToAll(32 * kMiB, 2);
    network.tryAlone();
    return network.allToAll(32 * kMiB, 1);
  };
  EXPECT_NEAR(shareOnTrial(1000), 0.5, 0.05);
  EXPECT_GT(shareOnTrial(10), 0.85);
}

TEST(Batching, HalvesDoorbellsOnABusyRailAtFullThroughput) {
  ModelNetwork network({.megabits = {1000}, .channels = 1});
  EXPECT_GT(network.allToAll(64 * kMiB, 1), 0.98);
  EXPECT_LT(network.postLists, network.messages / 2);
  EXPECT_LT(network.ctsWrites, network.messages / 2);
}

TEST(Batching, CostsNothingWhereTheRailWouldRunDry) {
  for (const uint32_t window : {1, 2, 8}) {
    ModelSpec spec{.megabits = {400'000}, .channels = 1, .window = window, .delay = 2us};
    const double batched = shareOfRails(spec);
    spec.batch = 1;
    EXPECT_DOUBLE_EQ(batched, shareOfRails(spec)) << window;
  }
}

}  // namespace
}  // namespace braid::test
