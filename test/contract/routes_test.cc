// Which rail carries what: weights, borrowing, slicing and lanes. Shares of bytes are compared, never times.
#include "harness/traffic.h"
#include "harness/wait.h"

namespace braid::contract {
namespace {

using sim::Counters;

SUITE_ON(Routes, fabricsWithSeveralRails());

Plan chunks() { return stream(affordable(100), 128 * kKiB); }

// "sim0:1 weight=3, sim1:1 weight=1"
Environment weighted(const std::vector<std::string>& rails, const std::vector<int>& weights) {
  std::string routes;
  for (size_t i = 0; i < weights.size(); ++i)
    routes += (i == 0 ? "" : ", ") + rails[i] + " weight=" + std::to_string(weights[i]);
  return {{"BRAID_ROUTES", routes}};
}

TEST_P(Routes, FixedWeightsGiveThoseShares) {
  for (const int weight : {3, 0}) {
    const Logs logs =
        run(sending(first().with(weighted(rails(), {weight, 1})), chunks()), receiving(second(), chunks()));
    EXPECT_NEAR(logs.first.shareSent(rails()[0]), weight / (weight + 1.0), weight == 0 ? 0 : 0.05);
    EXPECT_NEAR(logs.first.shareSent(rails()[1]), 1 / (weight + 1.0), weight == 0 ? 0 : 0.05);
  }
}

TEST_P(Routes, ALargeMessageIsSlicedByWeight) {
  const Log log = run(first().with(weighted(rails(), {1, 3})), looping(singles({4 * kMiB})));
  EXPECT_NEAR(log.shareSent(rails()[1]), 0.75, 0.05);
  for (const auto& [rail, bytes] : log.bytesByRail()) EXPECT_EQ(bytes.sent % 128, 0U) << rail << " cut an LL128 line";
}

TEST_P(Routes, WithoutSlicingAMessageTakesOneRail) {
  const HostSpec spec = first().with(weighted(rails(), {1, 1})).with({{"BRAID_SLICING", "off"}});
  const Log log = run(spec, looping(stream(3, 2 * kMiB)));  // more than the largest slice
  EXPECT_GT(log.bytesByRail()[rails()[0]].sent, 0U);
  EXPECT_GT(log.bytesByRail()[rails()[1]].sent, 0U);
  for (const auto& [rail, bytes] : log.bytesByRail()) EXPECT_EQ(bytes.sent % (2 * kMiB), 0U) << rail;
}

TEST_P(Routes, EqualWeightsUseEveryRailAlike) {
  const Environment equal{{"BRAID_WEIGHTS", "equal"}};
  const Logs logs = run(sending(first().with(equal), chunks()), receiving(second().with(equal), chunks()));
  for (const std::string& rail : rails()) EXPECT_NEAR(logs.first.shareSent(rail), 1.0 / rails().size(), 0.05) << rail;
}

TEST_P(Routes, WithoutBorrowingAConnectionStaysOnItsDevice) {
  const Log log = run(first().with({{"BRAID_BORROW", "off"}}), [] {
    Net net;
    transfer(connectLoop(net, 1), chunks());
  });
  EXPECT_EQ(log.shareSent(rails()[1]), 1);
}

TEST(Weights, AreMeasuredAndFavourTheFasterRail) {
  // Both rails claim the same speed, and are slow enough that they, not the CPU, set the pace.
  for (const bool chosenIsFaster : {true, false}) {
    const HostSpec spec = simulatedHost({{"SIMVERBS_PORTS", chosenIsFaster ? "160mbit,40mbit" : "40mbit,160mbit"}});
    const Plan plan = stream(128, 128 * kKiB);
    const double share =
        run(sending(spec, plan), receiving(spec, plan)).first.shareSent(chosenIsFaster ? "sim0:1" : "sim1:1");
    EXPECT_GT(share, 0.65);
    EXPECT_LT(share, 0.95) << "the slower rail is worth a fifth";
  }
}

TEST(Weights, NominalOnesFollowTheSpeedsThatPortsReport) {
  const HostSpec spec = simulatedHost(
      {{"SIMVERBS_PORTS", "max,max"}, {"SIMVERBS_SPEED", "100gbit,400gbit"}, {"BRAID_WEIGHTS", "nominal"}});
  EXPECT_NEAR(run(spec, looping(chunks())).shareSent("sim1:1"), 0.8, 0.05);
}

TEST(Weights, ARouteCanBeNamedByGidOrAddress) {
  const Environment routes{{"BRAID_ROUTES", "sim0:1 gid=3 weight=1, 10.202.0.1 weight=4"}};
  const Log log = run(simulatedHost({{"SIMVERBS_PORTS", "max,max,max"}, {"SIMVERBS_LINK", "roce"}}).with(routes),
                      looping(chunks()));
  EXPECT_NEAR(log.shareSent("sim0:1"), 0.2, 0.05);
  EXPECT_NEAR(log.shareSent("sim2:1"), 0.8, 0.05);
}

// The sender's queue pairs on each of two ports, after traffic that would have opened any that wait for demand.
void expectLanes(const Environment& settings, uint64_t onFirst, uint64_t onSecond) {
  const HostSpec spec = simulatedHost({{"SIMVERBS_PORTS", "max,max"}, {"BRAID_WEIGHTS", "equal"}}).with(settings);
  const Script sender = [=] {
    Net net;
    const Sender comm = connectToPeer(net);
    sendAll(comm, chunks());
    EXPECT_EQ(host::count(&Counters::qpsLive, 0), onFirst);
    EXPECT_EQ(host::count(&Counters::qpsLive, 1), onSecond);
    host::meet();
  };
  const Script receiver = [] {
    Net net;
    const Receiver comm = acceptPeer(net);
    receiveAll(comm, chunks());
    host::meet();
  };
  run({spec, sender}, {spec, receiver});
}

TEST(Lanes, AreTwoForEachRouteUnlessSet) {
  expectLanes({}, 2, 2);
  expectLanes({{"BRAID_LANES", "8"}}, 8, 8);
  expectLanes({{"NCCL_IB_QPS_PER_CONNECTION", "3"}}, 3, 3);
}

TEST(Lanes, CanBeSetForEachRoute) { expectLanes({{"BRAID_ROUTES", "sim0 lanes=1, sim1 lanes=5"}}, 1, 5); }

// Connections open until the NIC has no more of what `variable` limits.
void expectErrorAtLimit(const std::string& variable, const std::string& resource) {
  SCOPED_TRACE(variable);
  run(simulatedHost({{variable, "37"}, {"SIMVERBS_QUIET", "1"}}), [&] {
    Net net;
    std::vector<Loop> loops;
    const auto exhaust = [&] {
      while (loops.size() < 100) loops.push_back(connectLoop(net));
    };
    EXPECT_NE(resultOf(exhaust), ncclSuccess);
    EXPECT_TRUE(host::log().warns({"sim0", resource, " 37 "}));
    ASSERT_FALSE(loops.empty());
    transfer(loops.back(), sample());
    loops.clear();
    waitFor("every queue pair to be freed", [] { return host::count(&Counters::qpsLive) == 0; });
    transfer(connectLoop(net), sample());
  });
}

TEST(Lanes, TheNicsLimitsGiveAnErrorThatNamesThemAndLeakNothing) {
  expectErrorAtLimit("SIMVERBS_MAX_QP", "queue pair");
}

// The sender's counters for a stream that saturates its one lane.
Counters countStream(const std::string& batch, const Plan& plan) {
  const HostSpec spec = simulatedHost({{"SIMVERBS_PORTS", "100mbit"}, {"BRAID_LANES", "1"}, {"BRAID_BATCH", batch}});
  const Mapping shared(sizeof(Counters), MAP_SHARED | MAP_ANONYMOUS);
  auto* counters = new (shared.data()) Counters{};
  const Script sender = [&] {
    sending(spec, plan).script();
    *counters = sim::readCounters(0).value();
  };
  run({spec, sender}, receiving(spec, plan));
  return *counters;
}

TEST(Batching, LowersDoorbellsAndCompletions) {
  const Plan plan = stream(160, 32 * kKiB, 16);
  const Counters off = countStream("1", plan);
  const Counters on = countStream("8", plan);
  EXPECT_GE(off.sendDoorbells, plan.groups.size());
  EXPECT_GE(off.sendCompletions, plan.groups.size());
  EXPECT_LE(on.sendDoorbells, off.sendDoorbells / 2);
  EXPECT_LE(on.sendCompletions, off.sendCompletions / 2);
}

TEST(Batching, ALoneMessageLeavesInIsend) {
  run(simulatedHost({{"BRAID_BATCH", "32"}}), [] {
    Net net;
    const Loop loop = connectLoop(net);
    const Buffer out(loop.sender, 32 * kKiB);
    const Buffer in(loop.receiver, 32 * kKiB);
    for (int i = 0; i < 20; ++i) {
      Request receive = loop.receiver.receive(in);
      Request send = loop.sender.send(out);
      receive.wait();  // the sender gets no further call until its message has arrived
      send.wait();
    }
  });
}

}  // namespace
}  // namespace braid::contract
