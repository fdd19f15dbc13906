// The coordinator that bench, tune and doctor share. The test holds the ranks' ends of its sockets.
#include "cli/ranks/coordinator.h"

#include <gtest/gtest.h>

#include "common/codec.h"

namespace braid::ranks {
namespace {

using namespace std::chrono_literals;

class RankCoordinator : public testing::Test {
 protected:
  static constexpr int kRanks = 4;
  static constexpr auto kTimeout = 100ms;

  std::vector<Descriptor> connectRanks() {
    std::vector<Descriptor> sockets;
    for (int rank = 0; rank < kRanks; ++rank) {
      std::array<Descriptor, 2> ends = socketPair();
      sockets.push_back(std::move(ends[0]));
      ranks_.push_back(std::make_unique<MessageSocket>(std::move(ends[1]), kTimeout));
    }
    return sockets;
  }

  std::string errorOfGather(const std::vector<int>& awaited) {
    try {
      coordinator_.gather(awaited);
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    return "";
  }

  std::vector<std::unique_ptr<MessageSocket>> ranks_;
  Coordinator coordinator_{connectRanks(), kTimeout};
};

TEST_F(RankCoordinator, GathersFromSomeRanksInTheOrderAsked) {
  ranks_[1]->send(RankMessage::kStep, "one");
  ranks_[3]->send(RankMessage::kStep, "three");
  EXPECT_EQ(coordinator_.gather(std::vector{3, 1}), (std::vector<std::string>{"three", "one"}));
}

TEST_F(RankCoordinator, NamesADeathBeforeTheFailuresThatItCaused) {
  ranks_[1]->send(RankMessage::kFailure, "its peer left");
  ranks_[2].reset();
  EXPECT_EQ(errorOfGather({0, 1}), "rank 2 ended before the run was over\nrank 1 failed: its peer left");
}

TEST_F(RankCoordinator, SaysThatARankHangsOnlyIfItOwesAnAnswer) {
  ranks_[0]->send(RankMessage::kStep);
  const std::string error = errorOfGather({0, 2});
  EXPECT_NE(error.find("\nrank 2 hangs"), std::string::npos) << error;
  EXPECT_EQ(error.find('\n'), error.rfind('\n')) << error;
}

TEST_F(RankCoordinator, GoesOnWithoutRanksThatLeaveFallSilentOrRunAnotherVersion) {
  sendHello(*ranks_[0], "a");
  ranks_[1].reset();
  ranks_[3]->send(RankMessage::kStep, codec::encode(std::string("0.0.1")) + codec::encode(std::string("d")));
  coordinator_.awaitHellos();
  EXPECT_EQ(coordinator_.nameOf(0), "rank 0 on a");
  EXPECT_EQ(coordinator_.failureOf(1), "its process ended");
  EXPECT_EQ(coordinator_.failureOf(2), "it did not answer in time");
  EXPECT_TRUE(coordinator_.hasOtherVersion(3));

  for (const int rank : {0, 2, 3}) ranks_[rank]->send(RankMessage::kStep, "late");
  EXPECT_EQ(coordinator_.gatherSurvivors(Clock::now() - 1s),
            (std::vector<std::optional<std::string>>{"late", std::nullopt, std::nullopt, std::nullopt}));
}

}  // namespace
}  // namespace braid::ranks
