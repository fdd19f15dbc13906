// Who may send to a rail, in made-up time.
#include "net/cc/credit_scheduler.h"

#include <deque>
#include <numeric>

#include "expect_error.h"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

constexpr Time kFirstCall{1h};
const LinkModel kLossless = LinkModel::lossless(12e9);
constexpr uint32_t kHugeBuffer = 1 << 30;  // fits no window
constexpr Credit kPlenty = 1 << 20;
constexpr Credit kLittle = 16;

// A scheduler, and a connection from each of its peers.
struct Peers {
  Peers(int count, std::optional<int> width, const LinkModel& rail = kLossless) : scheduler(rail, width), held(count) {
    for (int peer = 0; peer < count; ++peer) accounts.emplace_back(std::in_place, scheduler, peer);
  }

  CreditScheduler::Account& operator[](size_t peer) {
    return accounts[peer].value();
  }  // NOLINT(bugprone-unchecked-optional-access)

  void allAsk(Credit credit) {
    for (size_t peer = 0; peer < held.size(); ++peer) ASSERT_TRUE((*this)[peer].ask(credit, now));
  }

  // Returns the credit that all of them then hold.
  uint64_t takeGrants() {
    for (size_t peer = 0; peer < held.size(); ++peer) held[peer] += (*this)[peer].takeGrants(now);
    return std::accumulate(held.begin(), held.end(), uint64_t{0});
  }

  // Takes as long as the rail would.
  Credit spendAll(size_t peer) {
    const Credit credit = std::exchange(held[peer], 0);
    now += fromSeconds(credit * kCreditBytes / kLossless.fullRate);
    if (credit != 0) (*this)[peer].spend(credit, now);
    return credit;
  }

  int holders() const {
    return static_cast<int>(std::count_if(held.begin(), held.end(), [](Credit credit) { return credit != 0; }));
  }

  CreditScheduler scheduler;
  std::deque<std::optional<CreditScheduler::Account>> accounts;
  std::vector<Credit> held;
  Time now = kFirstCall;
};

TEST(CreditScheduler, GrantsWhatFillsTheWindowAndNoMore) {
  const uint64_t window = CongestionWindow(kLossless).bytes() / kCreditBytes;
  Peers peers(16, std::nullopt);
  peers.allAsk(kPlenty);
  EXPECT_LE(peers.takeGrants(), window);
  for (int step = 0; step < 2000; ++step) {
    peers.spendAll(step % 16);
    ASSERT_GT(peers.takeGrants(), window / 2) << step;
    ASSERT_LT(peers.takeGrants(), 4 * window) << step;  // it may stretch
  }
}

TEST(CreditScheduler, ServesPeersInTurn) {
  for (const std::optional<int> width : {std::optional<int>(), std::optional(1), std::optional(2)}) {
    Peers peers(5, width);
    peers.allAsk(kPlenty);
    std::array<uint64_t, 5> spent{};
    for (int step = 0; step < 2000; ++step) {
      peers.takeGrants();
      spent[step % 5] += peers.spendAll(step % 5);
    }
    const auto [least, most] = std::minmax_element(spent.begin(), spent.end());
    EXPECT_GT(*least, *most * 0.9) << "width " << width.value_or(0);
  }
}

TEST(CreditScheduler, AFixedWidthAdmitsThatManyPeers) {
  for (const int width : {1, 2, 3}) {
    Peers peers(6, width);
    peers.allAsk(kLittle);  // so that the window has room for all
    for (int peer = 0; peer < 6; ++peer) {
      peers.takeGrants();
      EXPECT_EQ(peers.holders(), std::min(width, 6 - peer));
      EXPECT_EQ(peers.spendAll(peer), kLittle);
    }
  }
}

TEST(CreditScheduler, APeerThatNeverAsksGetsNothingAndBlocksNobody) {
  Peers peers(2, 1);
  peers[0].open(kHugeBuffer);
  EXPECT_EQ(peers[1].open(kHugeBuffer).mode, CreditTerms::kAlwaysAsk);
  peers[1].ask(kLittle, peers.now);
  peers.takeGrants();
  EXPECT_THAT(peers.held, ElementsAre(0, kLittle));
}

TEST(CreditScheduler, APeerThatSitsOnItsCreditLosesItsPlaceUntilItHasSpentIt) {
  Peers peers(2, 1);
  peers.allAsk(kPlenty);
  peers.takeGrants();
  const Credit idle = peers.held[0];
  ASSERT_THAT(peers.held, ElementsAre(testing::Gt(0), 0));
  peers.now += 1s;
  for (int step = 0; step < 100; ++step) {
    peers.takeGrants();
    ASSERT_GT(peers.spendAll(1), 0U) << step;
  }
  EXPECT_EQ(peers.spendAll(0), idle);
  for (int turn = 0; turn < 4; ++turn) {
    peers.spendAll(1);
    peers.takeGrants();
  }
  EXPECT_GT(peers.held[0], 0U);
}

TEST(CreditScheduler, CreditThatIsSpentBeforeItsGrantBalancesOut) {
  Peers peers(3, 1);
  peers.allAsk(kLittle);
  peers[1].spend(kLittle, peers.now);
  EXPECT_EQ(peers.takeGrants(), kLittle);
  peers.spendAll(0);
  peers.takeGrants();
  EXPECT_THAT(peers.held, ElementsAre(0, kLittle, kLittle)) << "a grant that pays a debt takes no place";
  EXPECT_FALSE(peers[1].unanswered());
}

TEST(CreditScheduler, AConnectionThatIsNotPolledTakesAllThatItAskedFor) {
  Peers peers(2, 1);
  peers.allAsk(kPlenty);
  EXPECT_EQ(peers[1].grantAll(peers.now), kPlenty);
  EXPECT_FALSE(peers[1].unanswered());
}

TEST(CreditScheduler, RefusesAnAskThatWouldOverflow) {
  Peers peers(1, 1);
  peers.allAsk(kPlenty);
  EXPECT_FALSE(peers[0].ask(UINT32_MAX, peers.now));
}

TEST(CreditScheduler, AnAccountThatEndsFreesItsCredit) {
  Peers peers(2, 1);
  peers.allAsk(kPlenty);
  EXPECT_EQ(peers[1].takeGrants(peers.now), 0U);
  peers.accounts[0].reset();
  EXPECT_GT(peers[1].takeGrants(peers.now), 0U);
}

TEST(CreditScheduler, PregrantedRoomComesBackWithItsBufferOrItsAccount) {
  const auto most = static_cast<uint32_t>(CongestionWindow(kLossless).bytes() * 3 / 4);
  Peers peers(4, std::nullopt);
  peers.scheduler.expect(8);
  EXPECT_EQ(peers[0].open(most).mode, CreditTerms::kPregranted);
  EXPECT_GT(peers[1].open(most).mode, CreditTerms::kPregranted);
  peers.accounts[0].reset();
  EXPECT_EQ(peers[2].open(most).mode, CreditTerms::kPregranted);
  peers[2].close(most, /*pregranted=*/true);
  EXPECT_EQ(peers[3].open(most).mode, CreditTerms::kPregranted);
}

TEST(CreditScheduler, TheNeighboursInATreeArePregrantedOnAllTheirConnections) {
  Peers peers(5, std::nullopt);
  CreditScheduler::Account sibling(peers.scheduler, 0);
  for (size_t peer = 0; peer < 4; ++peer) EXPECT_EQ(peers[peer].open(kHugeBuffer).mode, CreditTerms::kPregranted);
  EXPECT_EQ(sibling.open(kHugeBuffer).mode, CreditTerms::kPregranted);
  EXPECT_GT(peers[4].open(kHugeBuffer).mode, CreditTerms::kPregranted);
}

TEST(CreditScheduler, AFixedWidthPregrantsOnlyALonePeer) {
  Peers peers(2, 1);
  EXPECT_EQ(peers[0].open(kHugeBuffer).mode, CreditTerms::kPregranted);
  EXPECT_GT(peers[1].open(kHugeBuffer).mode, CreditTerms::kPregranted);
}

TEST(CreditScheduler, TheFirstOfManyIsNotPregrantedUntilItProvesToBeAlone) {
  Peers peers(1, std::nullopt);
  peers.scheduler.expect(8);
  EXPECT_GT(peers[0].open(kHugeBuffer).mode, CreditTerms::kPregranted);
  peers[0].close(kHugeBuffer, /*pregranted=*/false);
  EXPECT_EQ(peers[0].open(kHugeBuffer).mode, CreditTerms::kPregranted);
}

TEST(CreditScheduler, OnALossyRailIsOpenUntilItLosesPackets) {
  const LinkModel lossy = LinkModel::lossy(1e9);
  Peers peers(3, std::nullopt, lossy);
  EXPECT_EQ(peers[0].open(kHugeBuffer).mode, CreditTerms::kPregranted);
  EXPECT_EQ(peers[1].open(kHugeBuffer).mode, CreditTerms::kPregranted);
  lossy.loss->onReport(1, peers.now);
  EXPECT_GT(peers[2].open(kHugeBuffer).mode, CreditTerms::kPregranted);
}

TEST(LossBackoff, CountsTheLossesOfOneEpisodeOnce) {
  LossBackoff loss;
  for (int stream = 0; stream < 10; ++stream) loss.onLoss(kFirstCall + stream * 100us);
  EXPECT_EQ(loss.level(), 1U);
  EXPECT_EQ(loss.episodes(), 1U);
  for (int later = 1; later <= 20; ++later) loss.onLoss(kFirstCall + later * 250ms);
  EXPECT_EQ(loss.level(), Params::kMostHalvings);
  EXPECT_EQ(loss.episodes(), 21U);
}

TEST(LossBackoff, StartsNoLimitOnLoneLosses) {
  LossBackoff loss;
  for (int stray = 0; stray < 10; ++stray) loss.onLoss(kFirstCall + stray * 1s);
  EXPECT_EQ(loss.level(), 0U);
  EXPECT_EQ(loss.episodes(), 0U);
}

TEST(LossBackoff, TakesAHigherLevelFromAPeerAndDoesNotPassItOn) {
  LossBackoff loss;
  loss.onReport(1, kFirstCall);
  loss.onReport(0, kFirstCall);
  EXPECT_EQ(loss.level(), 1U);
  loss.onReport(UINT32_MAX, kFirstCall);
  EXPECT_EQ(loss.level(), Params::kMostHalvings);
  EXPECT_EQ(loss.episodes(), 0U);
}

TEST(LossBackoff, RelaxesByOneLevelAfterEachLongCalm) {
  LossBackoff loss;
  loss.onReport(2, kFirstCall);
  std::vector<uint32_t> levels;
  for (const Duration calm : std::initializer_list<Duration>{100ms, 1h, 1h + 100ms, 2h, 3h}) {
    loss.relax(kFirstCall + calm);
    levels.push_back(loss.level());
  }
  EXPECT_THAT(levels, ElementsAre(2, 1, 1, 0, 0));
}

}  // namespace
}  // namespace braid::test
