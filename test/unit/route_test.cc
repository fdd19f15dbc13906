#include <numeric>
#include <random>

#include "expect_error.h"
#include "route/meter.h"
#include "route/pairing.h"
#include "route/slicer.h"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

constexpr Time kStart{1h};

TEST(Meter, CountsOnlyTheTimeThatTheRouteHadWork) {
  RailLoad load({});
  Meter meter(1e10, load);
  EXPECT_EQ(meter.read(kStart).rate, 1e10);
  for (Time now = kStart; now < kStart + 1s; now += 10ms) {
    meter.queue(100'000, now);
    meter.deliver(100'000, now + 1ms);
  }
  EXPECT_NEAR(meter.read(kStart + 1s).rate, 1e8, 1e4);
  EXPECT_FALSE(meter.read(kStart + 1s).stale);
  EXPECT_TRUE(meter.read(kStart + 2s).stale);
}

TEST(Meter, LearnsFromSilence) {
  RailLoad load({});
  Meter meter(1e10, load);
  meter.queue(1'000'000, kStart);
  const Meter::Reading reading = meter.read(kStart + 1s);
  EXPECT_LE(reading.rate, 1e6 + 1);
  EXPECT_GT(reading.wait, 0.9);
  EXPECT_TRUE(reading.full);
  meter.withdraw(1'000'000);
  EXPECT_EQ(meter.read(kStart + 1s).wait, 0);
}

Shares sharesOf(uint32_t bytes, const std::vector<Bid>& bids, SlicingRules rules = {}) {
  Shares shares;
  EXPECT_TRUE(share(bytes, bids, rules, shares));
  return shares;
}

TEST(Slicer, SplitsSoThatAllRoutesFinishTogether) {
  const Shares shares = sharesOf(800 << 10, {{1e6}, {4e6}, {2e6}, {1e6}});
  EXPECT_EQ(shares.main, 1);
  EXPECT_NEAR(shares.bytes[0], 100 << 10, 128);
  EXPECT_NEAR(shares.bytes[2], 200 << 10, 128);
  EXPECT_NEAR(sharesOf(300'000, {{1e6, 0.1}, {1e6, 0}}).bytes[0], 100'000, 128);
}

TEST(Slicer, KeepsAMessageWholeWhereSplittingGainsLittle) {
  EXPECT_EQ(sharesOf(128 << 10, {{1e9}, {1e6}}).bytes[0], 128 << 10);
  EXPECT_EQ(sharesOf(128 << 10, {{1e9, 0.0101}, {1e9, 0.01}}).bytes[1], 128 << 10);
  EXPECT_EQ(sharesOf(128 << 10, {{1e9}, {1e9}}, {.sliceCost = 1e-3}).bytes[0], 128 << 10);
  EXPECT_EQ(sharesOf(128 << 10, {{1e9}, {1e9}}, {.maySplit = false}).bytes[0], 128 << 10);
}

TEST(Slicer, WaitsForAFullFastRouteAndProbesAStaleSlowOne) {
  Shares shares;
  EXPECT_FALSE(share(128 << 10, std::vector<Bid>{{1e9, 0.001, true}, {1e6}}, {}, shares));
  EXPECT_EQ(sharesOf(128 << 10, {{1e9}, {1e6, 0, false, true}}).bytes[1], kMinSliceBytes);
}

TEST(Slicer, AlwaysCoversTheMessageInWholeLines) {
  std::mt19937 random(1);
  const auto spread = [&](double least, double most) {
    return std::exp(std::uniform_real_distribution(std::log(least), std::log(most))(random));
  };
  for (int round = 0; round < 100'000; ++round) {
    std::vector<Bid> bids(1 + random() % kMaxRoutes);
    for (Bid& bid : bids) {
      bid = {random() % 8 == 0 ? 0 : spread(1, 1e12), random() % 3 == 0 ? 0 : spread(1e-9, 1e4), random() % 8 == 0,
             random() % 4 == 0};
    }
    const auto bytes = static_cast<uint32_t>(spread(1, kMaxSliceBytes));
    Shares shares;
    if (!share(bytes, bids, {true, spread(1e-9, 1e-4)}, shares)) continue;
    ASSERT_EQ(std::accumulate(shares.bytes.begin(), shares.bytes.end(), uint64_t{0}), bytes) << round;
    ASSERT_NE(shares.bytes[shares.main], 0) << round;
    for (size_t route = 0; route < kMaxRoutes; ++route) {
      if (shares.bytes[route] == 0) continue;
      ASSERT_TRUE(route < bids.size() && bids[route].rate > 0 && !bids[route].full) << round;
      ASSERT_TRUE(route == shares.main || shares.bytes[route] % kSliceAlignment == 0) << round;
    }
  }
}

EndpointInfo endpoint(const char* subnet, Role role = Role::kBorrowed, Link link = Link::kRoce) {
  return {.link = link, .subnet = *Subnet::parse(subnet), .role = role};
}

// The routes as "local-remote", after a search in which the pairs that `reach` pass their probes.
std::string routesFound(
    const std::vector<EndpointInfo>& local, const std::vector<EndpointInfo>& remote, const Pairing::Test& reach,
    const Pairing::Test& failedBefore = [](Pair) { return false; }) {
  Pairing pairing(local, remote, /*rdma=*/true, failedBefore);
  for (auto round = pairing.nextRound(); !round.empty(); round = pairing.nextRound()) {
    for (const Pair pair : round) {
      if (reach(pair)) pairing.prove(pair);
    }
  }
  std::string routes;
  for (const Pair pair : pairing.routes()) appendItem(routes, text("{}-{}", pair.local, pair.remote), " ");
  return routes;
}

bool always(Pair /*pair*/) { return true; }

TEST(Pairing, GoesBySubnetAndLinkLayerNotByPosition) {
  const std::vector local{endpoint("10.0.0.1/24"), endpoint("10.0.1.1/24", Role::kHome),
                          endpoint("fe80::1/64", Role::kBorrowed, Link::kInfiniBand)};
  const std::vector remote{endpoint("10.0.1.2/24"), endpoint("10.0.0.2/24", Role::kHome), endpoint("fd00::2/64")};
  EXPECT_EQ(routesFound(local, remote, always), "1-0 0-1");
}

TEST(Pairing, FindsCrossedCablesByProbing) {
  const std::vector host{endpoint("10.0.0.1/8", Role::kHome), endpoint("10.0.0.2/8")};
  EXPECT_EQ(routesFound(host, host, [](Pair pair) { return pair.local != pair.remote; }), "0-1 1-0");
}

TEST(Pairing, UsesOneLastResortAndOnlyWhenItMust) {
  const std::vector host{endpoint("10.0.0.1/24", Role::kHome), endpoint("10.0.1.1/24", Role::kLastResort),
                         endpoint("10.0.2.1/24", Role::kLastResort)};
  EXPECT_EQ(routesFound(host, host, always), "0-0");
  EXPECT_EQ(routesFound(host, host, [](Pair pair) { return pair.local != 0; }), "1-1");
  EXPECT_EQ(routesFound({host[0]}, {host[0]}, always, always), "0-0");
}

TEST(Pairing, GivesTheLikeliestPairASecondChanceAlone) {
  const std::vector host{endpoint("10.0.0.1/24", Role::kHome), endpoint("10.0.1.1/24")};
  int probes = 0;
  EXPECT_EQ(routesFound(host, host, [&](Pair pair) { return ++probes > 2 && pair.local == pair.remote; }), "0-0");
}

TEST(Pairing, LetsFusedPortsShareOneRemotePort) {
  const std::vector fused{endpoint("10.0.0.1/24", Role::kHome), endpoint("10.0.0.2/24", Role::kHome)};
  EXPECT_EQ(routesFound(fused, {endpoint("10.0.0.3/24", Role::kHome)}, always), "0-0 1-0");
}

}  // namespace
}  // namespace braid::test
