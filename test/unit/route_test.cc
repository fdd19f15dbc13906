#include <deque>
#include <numeric>
#include <random>
#include <set>

#include "expect_error.h"
#include "net/cc/lane_balancer.h"
#include "net/cc/rate_estimator.h"
#include "net/cc/striping.h"
#include "net/cm/lane_budget.h"
#include "net/cm/pairing.h"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

constexpr Time kStart{1h};

TEST(RateEstimator, CountsOnlyTheTimeThatTheRouteHadWork) {
  RailLoad load(LinkModel::lossless(0));
  RateEstimator estimator(1e10, load);
  EXPECT_EQ(estimator.forecast(kStart).rate, 1e10);
  for (Time now = kStart; now < kStart + 1s; now += 10ms) {
    estimator.queue(100'000, now);
    estimator.deliver(100'000, now, now + 1ms);
  }
  EXPECT_NEAR(estimator.forecast(kStart + 1s).rate, 1e8, 1e4);
  EXPECT_FALSE(estimator.forecast(kStart + 1s).wantsProbe);
  EXPECT_TRUE(estimator.forecast(kStart + 2s).wantsProbe);
}

TEST(RateEstimator, HasAFreshRateOnlyAfterMoreThanABurstAndNotForLong) {
  RailLoad load(LinkModel::lossless(0));
  RateEstimator estimator(1e10, load);
  Time now = kStart;
  const auto deliverFor = [&](Duration time) {
    for (const Time end = now + time; now < end; now += 1ms) {
      estimator.queue(100'000, now);
      estimator.deliver(100'000, now, now + 1ms);
    }
  };
  deliverFor(5ms);
  EXPECT_EQ(estimator.freshRate(now), 0);
  deliverFor(100ms);
  EXPECT_NEAR(estimator.freshRate(now), 1e8, 1e4);
  EXPECT_EQ(estimator.freshRate(now += Params::kRateLasts), 0);
  deliverFor(5ms);
  EXPECT_EQ(estimator.freshRate(now), 0);
}

TEST(RateEstimator, LearnsFromSilence) {
  RailLoad load(LinkModel::lossless(0));
  RateEstimator estimator(1e10, load);
  estimator.queue(1'000'000, kStart);
  const RouteForecast reading = estimator.forecast(kStart + 1s);
  EXPECT_LE(reading.rate, 1e6 + 1);
  EXPECT_GT(reading.wait, 0.9);
  EXPECT_TRUE(reading.full);
  estimator.withdraw(1'000'000, Time{});
  EXPECT_EQ(estimator.forecast(kStart + 1s).wait, 0);
}

// A route that always has a full queue.
struct BusyRoute : testing::Test {
  static constexpr double kRate = 1e9;
  static constexpr uint64_t kSlice = 128 << 10;
  static constexpr int kSlicesInQueue = 8;

  BusyRoute() {
    estimator.onLatency(10us);
    estimator.queue(kSlicesInQueue * kSlice, now);
  }

  RouteForecast after(int queues, double rate) {
    for (int slice = 0; slice < queues * kSlicesInQueue; ++slice) {
      now += fromSeconds(kSlice / rate);
      const Time postedAt = now - (kSlicesInQueue * fromSeconds(kSlice / rate));
      if (isSeenQueued) estimator.onStillOut(postedAt, now);
      estimator.deliver(kSlice, postedAt, now);
      estimator.queue(kSlice, now);
    }
    return estimator.forecast(now);
  }

  bool lagsAfter(int queues, double rate) {
    after(queues, rate);
    return estimator.lags();
  }

  Time now = kStart;
  bool isSeenQueued = true;
  RailLoad load{LinkModel::lossless(0)};
  RateEstimator estimator{kRate, load};
};

TEST_F(BusyRoute, FollowsASuddenFallAtOnceAndARiseSoon) {
  constexpr double kSlowRate = 1e7;  // a queue then lasts as long as the estimator's whole memory would on a fast route
  EXPECT_NEAR(after(200, kSlowRate).rate, kSlowRate, kSlowRate / 100);
  EXPECT_LT(after(2, kSlowRate / 10).rate, kSlowRate / 8);
  after(200, kSlowRate / 10);
  EXPECT_GT(after(60, kSlowRate).rate, kSlowRate / 2);
}

TEST_F(BusyRoute, LagsWhileItDeliversFarLessThanItShould) {
  EXPECT_FALSE(lagsAfter(200, 0.9 * kRate));
  EXPECT_TRUE(lagsAfter(20, kRate / 10));
  EXPECT_FALSE(lagsAfter(500, kRate));
  estimator.onStillOut(now, now + 10s);
  EXPECT_TRUE(estimator.lags()) << "silence is evidence too";
}

TEST_F(BusyRoute, DoesNotLagForAProxyThatPollsSeldom) {
  isSeenQueued = false;
  EXPECT_FALSE(lagsAfter(200, kRate / 10));
}

TEST(RateEstimator, CountsADistantRoutesRoundTripAndProbesItSeldom) {
  RailLoad load(LinkModel::lossy(0));
  RateEstimator estimator(1e10, load);
  estimator.onLatency(50ms);
  EXPECT_DOUBLE_EQ(estimator.forecast(kStart).wait, 0.05);
  estimator.queue(1 << 20, kStart);
  estimator.deliver(1 << 20, kStart, kStart + 60ms);
  EXPECT_FALSE(estimator.forecast(kStart + 1s).wantsProbe);
  EXPECT_TRUE(estimator.forecast(kStart + 2s).wantsProbe);
}

TEST_F(BusyRoute, DoesNotLagForSharingItsRail) {
  for (int other = 0; other < 9; ++other) load.onRouteBusy(Time{});
  EXPECT_FALSE(lagsAfter(200, kRate / 10));
}

TEST(LaneBudget, LeavesMostOfTheLimitToFirstLanes) {
  LaneBudget budget([] { return 256; }, 1);
  std::deque<LaneBudget::Share> shares;
  uint32_t extras = 0;
  while (shares.size() < 128) extras += shares.emplace_back(budget).resize(3, /*asked=*/true);
  EXPECT_EQ(shares.front().extras(), 3U);
  EXPECT_EQ(shares.back().extras(), 0U);
  EXPECT_LE(extras, 128U);
}

TEST(LaneBudget, HandsOutWhatIsGivenBackOrAddedToTheLimit) {
  uint64_t limit = 256;
  LaneBudget budget([&] { return limit; }, 1);
  LaneBudget::Share late(budget);
  std::optional<LaneBudget::Share> greedy(std::in_place, budget);
  const uint32_t all = greedy->resize(1000);
  EXPECT_EQ(late.resize(2), 0U);
  greedy->resize(all - 1);
  EXPECT_EQ(late.resize(2), 1U);
  greedy.reset();
  EXPECT_EQ(late.resize(1000), all + 1);
  limit *= 2;
  EXPECT_GT(late.resize(1000), all + 1);
}

TEST(LaneBudget, GivesALargeJobOneExtraForEachConnectionUnlessAskedForMore) {
  LaneBudget budget([] { return UINT32_MAX; }, 1);
  std::deque<LaneBudget::Share> shares;
  size_t extras = 0;
  while (shares.size() < 10'000) extras += shares.emplace_back(budget).resize(3);
  EXPECT_LE(extras, shares.size());
  EXPECT_EQ(shares.back().resize(7, /*asked=*/true), 7U);
}

// Two lanes, each of which is given 1 MiB in a round.
class TwoLanes {
 public:
  static constexpr uint64_t kBytes = 1 << 20;
  static constexpr uint32_t kNeither = 2;

  explicit TwoLanes(const LaneBalancer::Rules& rules) : set(rules) { set.onLane(1, /*open=*/true, now); }

  void round(uint32_t slow) {
    for (const uint32_t lane : {0, 1}) set.onPosted(lane, 1, kBytes, 1, now);
    now += 100us;
    set.onDelivered(slow == 0 ? 1 : 0, 1, kBytes, 1, now);
    if (slow != kNeither) now += 2ms;
    set.onDelivered(slow == 0 ? 0 : 1, 1, kBytes, 1, now);
    if (set.isDueForReview()) set.review(/*spraying=*/false, /*congested=*/true, now);
  }

  std::optional<uint32_t> firstAskedFor(uint32_t slow) {
    for (int rounds = 0; rounds < 100; ++rounds) {
      round(slow);
      if (const auto lane = set.laneToOpen()) {
        set.onOpening(*lane);
        return lane;
      }
    }
    return std::nullopt;
  }

  std::set<uint32_t> lanesInUse() {
    std::set<uint32_t> lanes;
    for (uint32_t i = 0; i < kMaxLanesPerRoute; ++i) lanes.insert(set.chooseEmptiest(/*follows=*/false));
    return lanes;
  }

  Time now = kStart;
  LaneBalancer set;
};

constexpr LaneBalancer::Rules kRepathing{.wanted = 2, .most = 2, .repath = true};

TEST(LaneBalancer, LeavesLanesAloneThatAreEvenOrMayNotBeReplaced) {
  EXPECT_EQ(TwoLanes(kRepathing).firstAskedFor(TwoLanes::kNeither), std::nullopt);
  EXPECT_EQ(TwoLanes({.wanted = 2, .most = 2}).firstAskedFor(1), std::nullopt);
}

TEST(LaneBalancer, AddsALaneBesideASlowOneWhereItMay) {
  TwoLanes lanes({.wanted = 2, .most = 3, .repath = true});
  ASSERT_EQ(lanes.firstAskedFor(1), 2U);
  lanes.set.onLane(2, /*open=*/true, lanes.now);
  EXPECT_THAT(lanes.lanesInUse(), ElementsAre(0, 1, 2));
}

TEST(LaneBalancer, StopsUsingALaneThatStaysSlowAndAsksForAnotherOnce) {
  TwoLanes lanes(kRepathing);
  lanes.round(1);
  EXPECT_THAT(lanes.lanesInUse(), ElementsAre(0, 1)) << "once is not enough";
  ASSERT_EQ(lanes.firstAskedFor(1), 1U);
  EXPECT_THAT(lanes.lanesInUse(), ElementsAre(0));
  EXPECT_EQ(lanes.set.chooseInTurn(/*follows=*/true), 0U);
  EXPECT_EQ(lanes.set.chooseInTurn(/*follows=*/false), 0U);
  EXPECT_EQ(lanes.set.laneToOpen(), std::nullopt);
  lanes.set.onLane(1, /*open=*/true, lanes.now);
  EXPECT_THAT(lanes.lanesInUse(), ElementsAre(0, 1));
}

TEST(LaneBalancer, NeverReplacesTheFirstLaneInPlace) {
  TwoLanes lanes(kRepathing);
  ASSERT_EQ(lanes.firstAskedFor(0), 2U);
  lanes.set.onLane(2, /*open=*/true, lanes.now);
  EXPECT_THAT(lanes.lanesInUse(), ElementsAre(1, 2));
}

TEST(LaneBalancer, WaitsLongerAfterEachFailureButNeverGivesUp) {
  LaneBalancer set({.wanted = 2, .most = 2});
  std::vector<Time> tries;
  for (Time now = kStart; now < kStart + 30min; now += 50ms) {
    set.review(/*spraying=*/false, /*congested=*/false, now);
    if (!set.laneToOpen()) continue;
    tries.push_back(now);
    set.onLane(1, /*open=*/false, now);
  }
  ASSERT_GE(tries.size(), 4U);
  EXPECT_GT(tries[3] - tries[2], tries[1] - tries[0]);
  EXPECT_LT(tries.size(), 500U);
  EXPECT_GT(tries.back(), kStart + 20min);
}

TEST(LaneBalancer, SprayingMovesLoadOffASlowLaneAndBack) {
  constexpr int kSlices = 20'000;
  LaneBalancer spray({});
  for (const uint32_t lane : {1, 3}) spray.onLane(lane, /*open=*/true, kStart);
  const auto shareOfLaneOne = [&](double itsSeconds) {
    std::array<double, kMaxLanesPerRoute> shares{};
    for (int slice = 0; slice < kSlices; ++slice) {
      const uint32_t lane = spray.chooseByWeight(32 << 10);
      spray.onSprayedRtt(lane, lane == 1 ? itsSeconds : 20e-6);
      shares.at(lane) += 1.0 / kSlices;
    }
    EXPECT_EQ(shares[2], 0);
    return shares[1];
  };
  EXPECT_NEAR(shareOfLaneOne(20e-6), 1.0 / 3, 0.01);
  EXPECT_LT(shareOfLaneOne(100e-6), 0.1);
  EXPECT_GT(shareOfLaneOne(100e-6), 0) << "it must still be measured";
  shareOfLaneOne(20e-6);
  EXPECT_GT(shareOfLaneOne(20e-6), 0.25);
}

Stripes sharesOf(uint32_t bytes, const std::vector<RouteForecast>& routes, StripingRules rules = {}) {
  Stripes shares;
  EXPECT_TRUE(stripe(bytes, routes, rules, shares));
  return shares;
}

TEST(Striping, SplitsSoThatAllRoutesFinishTogether) {
  const Stripes shares = sharesOf(800 << 10, {{1e6}, {4e6}, {2e6}, {1e6}});
  EXPECT_EQ(shares.tail, 1);
  EXPECT_NEAR(shares.bytes[0], 100 << 10, 128);
  EXPECT_NEAR(shares.bytes[2], 200 << 10, 128);
  EXPECT_NEAR(sharesOf(300'000, {{1e6, 0.1}, {1e6, 0}}).bytes[0], 100'000, 128);
}

TEST(Striping, KeepsAMessageWholeWhereSplittingGainsLittle) {
  EXPECT_EQ(sharesOf(128 << 10, {{1e9}, {1e6}}).bytes[0], 128 << 10);
  EXPECT_EQ(sharesOf(128 << 10, {{1e9, 0.0101}, {1e9, 0.01}}).bytes[1], 128 << 10);
  EXPECT_EQ(sharesOf(128 << 10, {{1e9}, {1e9}}, {.sliceCost = 1e-3}).bytes[0], 128 << 10);
  EXPECT_EQ(sharesOf(128 << 10, {{1e9}, {1e9}}, {.maySplit = false}).bytes[0], 128 << 10);
}

TEST(Striping, WaitsForAFullFastRouteAndProbesAStaleSlowOne) {
  Stripes shares;
  EXPECT_FALSE(stripe(128 << 10, std::vector<RouteForecast>{{1e9, 0.001, true}, {1e6}}, {}, shares));
  EXPECT_EQ(sharesOf(128 << 10, {{1e9}, {1e6, 0, false, true}}).bytes[1], Params::kMinSliceBytes);
}

TEST(Striping, AlwaysCoversTheMessageInWholeLines) {
  std::mt19937 random(1);
  const auto spread = [&](double least, double most) {
    return std::exp(std::uniform_real_distribution(std::log(least), std::log(most))(random));
  };
  for (int round = 0; round < 100'000; ++round) {
    std::vector<RouteForecast> routes(1 + random() % kMaxRoutes);
    for (RouteForecast& forecast : routes) {
      forecast = {random() % 8 == 0 ? 0 : spread(1, 1e12), random() % 3 == 0 ? 0 : spread(1e-9, 1e4), random() % 8 == 0,
                  random() % 4 == 0};
    }
    const auto bytes = static_cast<uint32_t>(spread(1, kMaxSliceBytes));
    Stripes shares;
    if (!stripe(bytes, routes, {true, spread(1e-9, 1e-4)}, shares)) continue;
    ASSERT_EQ(std::accumulate(shares.bytes.begin(), shares.bytes.end(), uint64_t{0}), bytes) << round;
    ASSERT_NE(shares.bytes[shares.tail], 0) << round;
    for (size_t route = 0; route < kMaxRoutes; ++route) {
      if (shares.bytes[route] == 0) continue;
      ASSERT_TRUE(route < routes.size() && routes[route].rate > 0 && !routes[route].full) << round;
      ASSERT_TRUE(route == shares.tail || shares.bytes[route] % kSliceAlignment == 0) << round;
    }
  }
}

EndpointInfo endpoint(const char* subnet, Preference preference = Preference::kSecondary, Link link = Link::kRoce) {
  return {.link = link, .subnet = *Subnet::parse(subnet), .preference = preference};
}

bool always(Pair /*pair*/) { return true; }
bool never(Pair /*pair*/) { return false; }

// "regular | standby | spare | crossing", each as "local-remote".
std::string pairs(const std::vector<EndpointInfo>& local, const std::vector<EndpointInfo>& remote,
                  const Pairing::Test& isPossible = always, const Pairing::Test& hasFailed = never) {
  const Pairing pairing = Pairing::of(local, remote, /*rdma=*/true, isPossible, hasFailed);
  std::string all;
  for (const auto* kind : {&pairing.regular, &pairing.standby, &pairing.spare, &pairing.crossing}) {
    if (kind != &pairing.regular) appendItem(all, "|", " ");
    for (const Pair pair : *kind) appendItem(all, text("{}-{}", pair.local, pair.remote), " ");
  }
  return all;
}

// Each rail has a subnet of its own.
std::vector<EndpointInfo> hostWith(const std::vector<Preference>& preferences) {
  std::vector<EndpointInfo> host;
  host.reserve(preferences.size());
  for (const Preference preference : preferences)
    host.push_back(endpoint(text("10.0.{}.1/24", host.size()).c_str(), preference));
  return host;
}

using enum Preference;

TEST(Pairing, GoesBySubnetAndLinkLayerNotByPosition) {
  const std::vector local{endpoint("10.0.0.1/24"), endpoint("10.0.1.1/24", kPrimary),
                          endpoint("fe80::1/64", kSecondary, Link::kInfiniBand)};
  const std::vector remote{endpoint("10.0.1.2/24"), endpoint("10.0.0.2/24", kPrimary), endpoint("fd00::2/64")};
  EXPECT_EQ(pairs(local, remote), "1-0 0-1 | | | 1-1");
}

TEST(Pairing, LearnsOfCrossedCablesAndKeepsAFailedPairThatHasNoOtherPartner) {
  const std::vector host{endpoint("10.0.0.1/8", kPrimary), endpoint("10.0.0.2/8")};
  EXPECT_EQ(pairs(host, host), "0-0 1-1 | | | 0-1 1-0");
  EXPECT_EQ(pairs(host, host, always, [](Pair pair) { return pair.local == pair.remote; }), "0-1 1-0 | | | 0-0");
  const auto rails = hostWith({kPrimary, kSecondary});
  EXPECT_EQ(pairs(rails, rails, always, [](Pair pair) { return pair == Pair{0, 0}; }), "0-0 1-1 | | | 0-1 1-0");
}

TEST(Pairing, SortsRailsByPreferenceAndTakesALastChoiceOnlyWhenItMust) {
  const auto host = hostWith({kPrimary, kStandby, kSecondary, kLast});
  const auto sameRail = [](Pair pair) { return pair.local == pair.remote; };
  EXPECT_EQ(pairs(host, host, sameRail), "0-0 2-2 | 1-1 | 3-3 |");
  EXPECT_EQ(pairs(host, host, [](Pair pair) { return pair == Pair{3, 3}; }), "3-3 | | |");
  EXPECT_EQ(pairs(host, host, never), "| | |");
}

TEST(Pairing, GivesAConnectionNoMoreRoutesThanItHasRoomFor) {
  const auto host = hostWith(std::vector(kMaxMainRoutes + 2, kPrimary));
  EXPECT_EQ(std::ranges::count(pairs(host, host), '-'), kMaxMainRoutes);
}

// The rails are routed, so only the front-end ports share a subnet.
TEST(Pairing, TakesThePrimarysNeighbourForASpareAndTheFrontEndLast) {
  std::vector<std::vector<EndpointInfo>> hosts(2);
  for (int host = 0; host < 2; ++host) {
    hosts[host].push_back(endpoint(text("192.168.0.{}/24", host + 1).c_str(), kStandby));
    hosts[host].front().lesser = true;
    for (int rail = 1; rail < 5; ++rail)
      hosts[host].push_back(endpoint(text("10.{}.{}.1/31", rail, host).c_str(), rail == 3 ? kPrimary : kStandby));
  }
  EXPECT_THAT(pairs(hosts[0], hosts[1]), testing::StartsWith("3-3 | 4-4 1-1 2-2 0-0 |"));
}

TEST(Pairing, PutsAPortThatHasNeverBeenUpLastWhateverItsAddress) {
  auto local = hostWith({kPrimary, kStandby, kStandby});
  const auto remote = local;
  local[1] = endpoint("fe80::1/64", kStandby);
  EXPECT_THAT(pairs(local, remote), testing::StartsWith("0-0 | 2-2 |"));
  local[1].neverUp = true;
  EXPECT_THAT(pairs(local, remote), testing::StartsWith("0-0 | 2-2 1-1 |"));
}

TEST(Pairing, LetsFusedPortsShareOneRemotePort) {
  const std::vector fused{endpoint("10.0.0.1/24", kPrimary), endpoint("10.0.0.2/24", kPrimary)};
  EXPECT_EQ(pairs(fused, {endpoint("10.0.0.3/24", kPrimary)}), "0-0 1-0 | | |");
}

}  // namespace
}  // namespace braid::test
