// Who may send to a rail, in made-up time.
#include "route/gate.h"

#include <deque>
#include <numeric>

#include "expect_error.h"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

constexpr Time kFirstCall{1h};
constexpr Window::Rail kVerbs{.fullRate = 12e9};
constexpr uint32_t kHugeBuffer = 1 << 30;  // fits no window
constexpr Credit kPlenty = 1 << 20;
constexpr Credit kLittle = 16;

// A gate, and a connection from each of its peers.
struct Peers {
  Peers(int count, std::optional<int> width, const Window::Rail& rail = kVerbs) : gate(rail, width), held(count) {
    for (int peer = 0; peer < count; ++peer) claims.emplace_back(std::in_place, gate, peer);
  }

  Gate::Claim& operator[](size_t peer) { return claims[peer].value(); }  // NOLINT(bugprone-unchecked-optional-access)

  void allAsk(Credit credit) {
    for (size_t peer = 0; peer < held.size(); ++peer) ASSERT_TRUE((*this)[peer].ask(credit, now));
  }

  // Returns the credit that all of them then hold.
  uint64_t collect() {
    for (size_t peer = 0; peer < held.size(); ++peer) held[peer] += (*this)[peer].collect(now);
    return std::accumulate(held.begin(), held.end(), uint64_t{0});
  }

  // Takes as long as the rail would.
  Credit spendAll(size_t peer) {
    const Credit credit = std::exchange(held[peer], 0);
    now += fromSeconds(credit * kCreditBytes / kVerbs.fullRate);
    if (credit != 0) (*this)[peer].spend(credit, now);
    return credit;
  }

  int holders() const {
    return static_cast<int>(std::count_if(held.begin(), held.end(), [](Credit credit) { return credit != 0; }));
  }

  Gate gate;
  std::deque<std::optional<Gate::Claim>> claims;
  std::vector<Credit> held;
  Time now = kFirstCall;
};

TEST(Gate, GrantsWhatFillsTheWindowAndNoMore) {
  const uint64_t window = Window(kVerbs).bytes() / kCreditBytes;
  Peers peers(16, std::nullopt);
  peers.allAsk(kPlenty);
  EXPECT_LE(peers.collect(), window);
  for (int step = 0; step < 2000; ++step) {
    peers.spendAll(step % 16);
    ASSERT_GT(peers.collect(), window / 2) << step;
    ASSERT_LT(peers.collect(), 4 * window) << step;  // it may stretch
  }
}

TEST(Gate, ServesPeersInTurn) {
  for (const std::optional<int> width : {std::optional<int>(), std::optional(1), std::optional(2)}) {
    Peers peers(5, width);
    peers.allAsk(kPlenty);
    std::array<uint64_t, 5> spent{};
    for (int step = 0; step < 2000; ++step) {
      peers.collect();
      spent[step % 5] += peers.spendAll(step % 5);
    }
    const auto [least, most] = std::minmax_element(spent.begin(), spent.end());
    EXPECT_GT(*least, *most * 0.9) << "width " << width.value_or(0);
  }
}

TEST(Gate, AFixedWidthAdmitsThatManyPeers) {
  for (const int width : {1, 2, 3}) {
    Peers peers(6, width);
    peers.allAsk(kLittle);  // so that the window has room for all
    for (int peer = 0; peer < 6; ++peer) {
      peers.collect();
      EXPECT_EQ(peers.holders(), std::min(width, 6 - peer));
      EXPECT_EQ(peers.spendAll(peer), kLittle);
    }
  }
}

TEST(Gate, APeerThatNeverAsksGetsNothingAndBlocksNobody) {
  Peers peers(2, 1);
  peers[0].open(kHugeBuffer);
  EXPECT_EQ(peers[1].open(kHugeBuffer), kAlwaysAsk);
  peers[1].ask(kLittle, peers.now);
  peers.collect();
  EXPECT_THAT(peers.held, ElementsAre(0, kLittle));
}

TEST(Gate, APeerThatSitsOnItsCreditLosesItsPlaceUntilItHasSpentIt) {
  Peers peers(2, 1);
  peers.allAsk(kPlenty);
  peers.collect();
  const Credit idle = peers.held[0];
  ASSERT_THAT(peers.held, ElementsAre(testing::Gt(0), 0));
  peers.now += 1s;
  for (int step = 0; step < 100; ++step) {
    peers.collect();
    ASSERT_GT(peers.spendAll(1), 0U) << step;
  }
  EXPECT_EQ(peers.spendAll(0), idle);
  for (int turn = 0; turn < 4; ++turn) {
    peers.spendAll(1);
    peers.collect();
  }
  EXPECT_GT(peers.held[0], 0U);
}

TEST(Gate, CreditThatIsSpentBeforeItsGrantBalancesOut) {
  Peers peers(3, 1);
  peers.allAsk(kLittle);
  peers[1].spend(kLittle, peers.now);
  EXPECT_EQ(peers.collect(), kLittle);
  peers.spendAll(0);
  peers.collect();
  EXPECT_THAT(peers.held, ElementsAre(0, kLittle, kLittle)) << "a grant that pays a debt takes no place";
  EXPECT_FALSE(peers[1].unanswered());
}

TEST(Gate, AConnectionThatIsNotPolledTakesAllThatItAskedFor) {
  Peers peers(2, 1);
  peers.allAsk(kPlenty);
  EXPECT_EQ(peers[1].collectAll(peers.now), kPlenty);
  EXPECT_FALSE(peers[1].unanswered());
}

TEST(Gate, RefusesAnAskThatWouldOverflow) {
  Peers peers(1, 1);
  peers.allAsk(kPlenty);
  EXPECT_FALSE(peers[0].ask(UINT32_MAX, peers.now));
}

TEST(Gate, AClaimThatEndsFreesItsCredit) {
  Peers peers(2, 1);
  peers.allAsk(kPlenty);
  EXPECT_EQ(peers[1].collect(peers.now), 0U);
  peers.claims[0].reset();
  EXPECT_GT(peers[1].collect(peers.now), 0U);
}

TEST(Gate, PrepaidRoomComesBackWithItsBufferOrItsClaim) {
  const auto most = static_cast<uint32_t>(Window(kVerbs).bytes() * 3 / 4);
  Peers peers(4, std::nullopt);
  peers.gate.expect(4);
  EXPECT_EQ(peers[0].open(most), kPrepaid);
  EXPECT_GT(peers[1].open(most), kPrepaid);
  peers.claims[0].reset();
  EXPECT_EQ(peers[2].open(most), kPrepaid);
  peers[2].close(most, /*prepaid=*/true);
  EXPECT_EQ(peers[3].open(most), kPrepaid);
}

TEST(Gate, ALonePeerIsPrepaidOnAllItsConnections) {
  Peers peers(2, std::nullopt);
  Gate::Claim sibling(peers.gate, 0);
  EXPECT_EQ(peers[0].open(kHugeBuffer), kPrepaid);
  EXPECT_EQ(sibling.open(kHugeBuffer), kPrepaid);
  EXPECT_GT(peers[1].open(kHugeBuffer), kPrepaid);
}

TEST(Gate, TheFirstOfManyIsNotPrepaidUntilItProvesToBeAlone) {
  Peers peers(1, std::nullopt);
  peers.gate.expect(8);
  EXPECT_GT(peers[0].open(kHugeBuffer), kPrepaid);
  peers[0].close(kHugeBuffer, /*prepaid=*/false);
  EXPECT_EQ(peers[0].open(kHugeBuffer), kPrepaid);
}

TEST(Gate, OnTcpIsOpenUntilCautionRises) {
  Caution caution;
  Peers peers(3, std::nullopt, {.fullRate = 1e9, .caution = &caution});
  EXPECT_EQ(peers[0].open(kHugeBuffer), kPrepaid);
  EXPECT_EQ(peers[1].open(kHugeBuffer), kPrepaid);
  caution.onLoss(peers.now);
  EXPECT_GT(peers[2].open(kHugeBuffer), kPrepaid);
}

TEST(Caution, CountsTheLossesOfOneEpisodeOnce) {
  Caution caution;
  for (int stream = 0; stream < 10; ++stream) caution.onLoss(kFirstCall + stream * 100us);
  EXPECT_EQ(caution.level(), 1U);
  EXPECT_EQ(caution.episodes(), 1U);
  for (int later = 1; later <= 20; ++later) caution.onLoss(kFirstCall + later * 5s);
  EXPECT_EQ(caution.level(), Caution::kHighest);
  EXPECT_EQ(caution.episodes(), 21U);
}

TEST(Caution, TakesAHigherLevelFromAPeerAndDoesNotPassItOn) {
  Caution caution;
  caution.onReport(2, kFirstCall);
  caution.onReport(1, kFirstCall);
  EXPECT_EQ(caution.level(), 2U);
  caution.onReport(UINT32_MAX, kFirstCall);
  EXPECT_EQ(caution.level(), Caution::kHighest);
  EXPECT_EQ(caution.episodes(), 0U);
}

TEST(Caution, RelaxesByOneLevelAfterEachLongCalm) {
  Caution caution;
  caution.onReport(2, kFirstCall);
  std::vector<uint32_t> levels;
  for (const Duration calm : std::initializer_list<Duration>{100ms, 1h, 1h + 100ms, 2h, 3h}) {
    caution.relax(kFirstCall + calm);
    levels.push_back(caution.level());
  }
  EXPECT_THAT(levels, ElementsAre(2, 1, 1, 0, 0));
}

}  // namespace
}  // namespace braid::test
