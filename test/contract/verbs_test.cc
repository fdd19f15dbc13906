// Hosts whose devices, addresses and switches differ, on the simulated verbs.
#include <algorithm>

#include "harness/traffic.h"

namespace braid::contract {
namespace {

using sim::Counters;

// Equal weights put bytes on every route that was agreed.
HostSpec withRails(const std::string& ports, const Environment& more = {}) {
  return simulatedHost({{"SIMVERBS_PORTS", ports}, {"BRAID_WEIGHTS", "equal"}, {"SIMVERBS_QUIET", "1"}}).with(more);
}

Logs exchange(const HostSpec& sender, const HostSpec& receiver) {
  const Plan plan = stream(24, 128 * kKiB);
  return run(sending(sender, plan), receiving(receiver, plan));
}

size_t warnings(const Logs& logs, const std::string& word) {
  return logs.first.linesWith({"WARN ", word}).size() + logs.second.linesWith({"WARN ", word}).size();
}

// The sender's connect must fail. The receiver's accept may fail too, but must not succeed.
Logs expectNoConnection(const HostSpec& sender, const HostSpec& receiver) {
  const Script connecting = [] {
    Net net;
    EXPECT_NE(resultOf([&] { connectToPeer(net); }), ncclSuccess);
    host::meet();
  };
  const Script listening = [] {
    Net net;
    Listener listener(net);
    host::tell(listener.handle());
    host::meet();
    resultOf([&] { EXPECT_FALSE(listener.tryAccept()); });
  };
  return run({sender, connecting}, {receiver, listening});
}

TEST(NoRdma, OneHostWithoutItMakesThePairAgreeOnTcpWithOneWarning) {
  const HostSpec rdma = simulatedHost().carrying(Transport::kTcp);
  const HostSpec plain = rdma.with({{"NCCL_IB_DISABLE", "1"}});
  EXPECT_EQ(warnings(exchange(rdma, plain), "TCP"), 1U);
  EXPECT_EQ(warnings(exchange(plain, rdma), "TCP"), 1U);
}

TEST(NoRdma, OtherPairsKeepIt) {
  const Script mixed = [] {
    Net net;
    for (int i = 0; i < 2; ++i) sendAll(connectToPeer(net), singles({50'000}));
    transfer(connectLoop(net), singles({70'000}));
  };
  const Script plain = [] {
    Net net;
    for (int i = 0; i < 2; ++i) receiveAll(acceptPeer(net), singles({50'000}));
  };
  const Log log = run({simulatedHost().carrying(Transport::kEither), mixed}, {tcpHost(), plain}).first;
  EXPECT_EQ(log.bytesByRail()["lo"].sent, 100'000U);
  EXPECT_EQ(log.bytesByRail()["sim0:1"].sent, 70'000U);
  EXPECT_EQ(log.linesWith({"WARN "}).size(), 1U);
}

TEST(NoRdma, TransportVerbsRefusesAPeerWithoutIt) {
  const HostSpec strict = simulatedHost({{"BRAID_TRANSPORT", "verbs"}});
  EXPECT_TRUE(expectNoConnection(strict, tcpHost()).first.warns({"BRAID_TRANSPORT"}));
  EXPECT_TRUE(expectNoConnection(tcpHost(), strict).first.warns({"BRAID_TRANSPORT"}));
}

TEST(NoRdma, TransportVerbsFailsInitOnAHostWithoutIt) {
  const Log log = run(tcpHost({{"BRAID_TRANSPORT", "verbs"}}), [] { EXPECT_NE(initResult(), ncclSuccess); });
  EXPECT_TRUE(log.warns({"BRAID_TRANSPORT", "NCCL_IB_DISABLE"}));
}

TEST(NoRdma, TransportTcpLeavesItUnused) {
  run(simulatedHost({{"BRAID_TRANSPORT", "tcp"}}).carrying(Transport::kTcp), [] {
    looping(sample())();
    EXPECT_EQ(host::count(&Counters::qpsTotal), 0U);
  });
}

Log expectDevices(const std::string& hca, const std::vector<std::string>& expected) {
  SCOPED_TRACE("NCCL_IB_HCA=" + hca);
  return run(withRails("max,max,max,max,max,max,max,max,max,max,max", {{"NCCL_IB_HCA", hca}}), [&] {
    std::vector<std::string> names = Net().deviceNames();
    for (std::string& name : names) name = name.substr(std::string("braid-").size());
    std::sort(names.begin(), names.end());
    EXPECT_EQ(names, expected);
  });
}

TEST(Hca, MeansWhatItMeansToNccl) {
  expectDevices("=sim1", {"sim1"});
  expectDevices("sim2,sim4:1", {"sim2", "sim4"});
  expectDevices("sim2:2,sim3", {"sim3"});
  expectDevices("^sim1,sim2,sim3,sim4,sim5,sim6,sim7", {"sim0", "sim8", "sim9"});
  expectDevices("^=sim0,sim1,sim2,sim3,sim4,sim5,sim6,sim7,sim8", {"sim10", "sim9"});
  expectDevices("mlx5", {"lo"});
}

TEST(Hca, APrefixThatMatchesTwoDevicesGetsANote) {
  EXPECT_TRUE(expectDevices("sim1", {"sim1", "sim10"}).says({"NCCL_IB_HCA", "sim10"}));
}

TEST(Hca, AnExcludedPortIsNotBorrowed) {
  const HostSpec spec = withRails("max,max,max", {{"NCCL_IB_HCA", "^sim1"}});
  run(spec, [] {
    looping(sample())();
    EXPECT_EQ(host::count(&Counters::qpsTotal, 1), 0U);
    EXPECT_GT(host::count(&Counters::bytesWritten, 2), 0U);
  });
}

// Only RoCE v2 between routable addresses crosses from the subnet of sim0 to that of sim1, so no other GID would do.
TEST(Gids, EachPortFindsItsOwnAfterEmptySlots) {
  for (const std::string link : {"roce", "roce6"}) {
    const HostSpec pod = withRails("max,max", {{"SIMVERBS_LINK", link}});
    exchange(pod.with({{"SIMVERBS_GID_OFFSET", "4"}, {"NCCL_IB_HCA", "sim0"}}),
             pod.with({{"SIMVERBS_GID_OFFSET", "8"}, {"NCCL_IB_HCA", "sim1"}}));
  }
}

TEST(Gids, NcclsIndexIsObeyed) {
  const HostSpec pod = withRails("max,max", {{"SIMVERBS_LINK", "roce"}, {"BRAID_TRANSPORT", "verbs"}});
  const HostSpec linkLocal = pod.with({{"NCCL_IB_GID_INDEX", "1"}, {"SIMVERBS_ACK_TIMEOUT_MS", "20"}});
  exchange(linkLocal, linkLocal);
  expectNoConnection(linkLocal.with({{"NCCL_IB_HCA", "sim0"}, {"BRAID_PROBE_TIMEOUT_MS", "500"}}),
                     linkLocal.with({{"NCCL_IB_HCA", "sim1"}}));
}

TEST(Gids, AreUsedOnAnInfiniBandPortThatNeedsThem) {
  const HostSpec virtualFunction = withRails("max", {{"SIMVERBS_GRH", "1"}, {"BRAID_TRANSPORT", "verbs"}});
  exchange(virtualFunction, virtualFunction);
}

// A lost probe is noticed after eight of these.
const Environment kQuickLoss{{"SIMVERBS_ACK_TIMEOUT_MS", "20"}};

TEST(Reachability, APortThatDropsEverythingIsAvoided) {
  const HostSpec healthy = withRails("max,max", kQuickLoss).with({{"SIMVERBS_ISOLATED", "1"}});
  for (const std::string dead : {"sim0", "sim1"}) {
    const Logs logs = exchange(healthy, healthy.with({{"SIMVERBS_DROP", dead}}));
    EXPECT_EQ(logs.first.shareSent(dead + ":1"), 0);
    EXPECT_GE(warnings(logs, dead), 1U);
  }
}

TEST(Reachability, ProbingEndsAtItsOwnTimeoutWhenTheNicStaysSilent) {
  const HostSpec healthy = withRails("max,max", {{"BRAID_PROBE_TIMEOUT_MS", "500"}});
  EXPECT_EQ(exchange(healthy.with({{"SIMVERBS_DROP", "sim0"}}), healthy).first.shareSent("sim1:1"), 1);
}

TEST(Reachability, WithNoRdmaRouteTheErrorNamesBothEnds) {
  const HostSpec strict = withRails("max", kQuickLoss).with({{"SIMVERBS_LINK", "roce"}, {"BRAID_TRANSPORT", "verbs"}});
  const Logs logs =
      expectNoConnection(strict.with({{"BRAID_PROBE_TIMEOUT_MS", "500"}}), strict.with({{"SIMVERBS_DROP", "sim0"}}));
  EXPECT_TRUE(logs.first.warns({"sim0", "10.200.0.1", "10.200.0.2"}));
}

TEST(Reachability, WithNoRdmaRouteTcpTakesOverUnlessForbidden) {
  const HostSpec lenient = withRails("max", kQuickLoss).carrying(Transport::kTcp);
  EXPECT_GE(warnings(exchange(lenient, lenient.with({{"SIMVERBS_DROP", "sim0"}})), "TCP"), 1U);
}

TEST(Reachability, IsolatedRailsPairUpWhateverTheirPositions) {
  for (const std::string link : {"ib", "roce"}) {
    SCOPED_TRACE(link);
    const HostSpec spec =
        withRails("200mbit,200mbit,200mbit", kQuickLoss).with({{"SIMVERBS_ISOLATED", "1"}, {"SIMVERBS_LINK", link}});
    // Device 0 is sim0 on one host, and sim1 on the other. That pair must fail before a crossing route joins.
    const Plan plan = stream(320, 128 * kKiB);
    const Log log = run(sending(spec, plan), receiving(spec.with({{"NCCL_IB_HCA", "^sim0"}}), plan)).first;
    EXPECT_EQ(log.shareSent("sim0:1"), 0);
    EXPECT_NEAR(log.shareSent("sim1:1"), 0.5, 0.2);
  }
}

TEST(Reachability, PortsPairByLinkLayer) {
  const Logs logs = exchange(withRails("max,max", {{"SIMVERBS_LINK", "ib,roce"}}),
                             withRails("max,max", {{"SIMVERBS_LINK", "roce,ib"}}));
  EXPECT_GT(logs.first.bytesByRail()["sim0:1"].sent, 0U);
  EXPECT_EQ(logs.first.bytesByRail()["sim0:1"].sent, logs.second.bytesByRail()["sim1:1"].received);
}

TEST(Differences, InMtuGetOneWarning) {
  const HostSpec small = withRails("max", {{"SIMVERBS_MTU", "1024"}});
  for (const Logs& logs : {exchange(small, withRails("max")), exchange(withRails("max"), small)}) {
    EXPECT_GE(warnings(logs, "MTU"), 1U);
    EXPECT_LE(logs.first.linesWith({"WARN "}).size(), 1U);
  }
}

TEST(Differences, InTheNumberOfRailsGetOneWarning) {
  const HostSpec many = withRails("max,max,max");
  for (const Logs& logs : {exchange(many, withRails("max,max")), exchange(withRails("max,max"), many)}) {
    EXPECT_GT(logs.first.shareSent("sim0:1"), 0);
    EXPECT_GT(logs.first.shareSent("sim1:1"), 0);
    EXPECT_GE(warnings(logs, "rail"), 1U);
    EXPECT_LE(logs.first.linesWith({"WARN "}).size(), 1U);
  }
}

TEST(Differences, InSettingsDoNotBreakAConnection) {
  const Environment odd{
      {"BRAID_LANES", "5"}, {"BRAID_BATCH", "1"}, {"BRAID_TCP_EAGER_BYTES", "0"}, {"BRAID_TCP_WORKERS", "0"}};
  for (const HostSpec& spec : {simulatedHost(), tcpHost()}) {
    run(sending(spec.with(odd), sample()), receiving(spec, sample()));
    run(sending(spec, sample()), receiving(spec.with(odd), sample()));
  }
}

TEST(Ece, IsNegotiatedUnlessEitherEndLacksIt) {
  const auto expectEce = [](const Environment& sender, const Environment& receiver, bool used) {
    const Script script = [used] {
      sending({}, sample()).script();
      EXPECT_EQ(host::count(&Counters::eceSet) > 0, used);
    };
    run({withRails("max", sender), script}, receiving(withRails("max", receiver), sample()));
  };
  expectEce({}, {}, true);
  expectEce({{"NCCL_IB_ECE_ENABLE", "0"}}, {}, false);
  expectEce({{"SIMVERBS_ECE", "0"}}, {}, false);
  expectEce({}, {{"SIMVERBS_ECE", "0"}}, false);
}

// Where packets may overtake each other, the immediate follows a large slice in a request of its own.
TEST(AdaptiveRouting, SeparatesTheImmediateFromLargeSlices) {
  const auto expectRequests = [](const Environment& settings, size_t size, uint64_t perMessage) {
    SCOPED_TRACE(testing::PrintToString(settings));
    const HostSpec spec = simulatedHost({{"BRAID_SLICING", "off"}}).with(settings);
    const Plan plan = stream(50, size, 1);
    const Script sender = [&] {
      sending(spec, plan).script();
      EXPECT_EQ(host::count(&Counters::sendRequests) / plan.groups.size(), perMessage);
    };
    run({spec, sender}, receiving(spec, plan));
  };
  expectRequests({}, 32 * kKiB, 2);
  expectRequests({}, 4 * kKiB, 1);
  expectRequests({{"NCCL_IB_ADAPTIVE_ROUTING", "0"}}, 32 * kKiB, 1);
  expectRequests({{"NCCL_IB_AR_THRESHOLD", "65536"}}, 32 * kKiB, 1);
  expectRequests({{"SIMVERBS_LINK", "roce"}}, 32 * kKiB, 1);
  expectRequests({{"SIMVERBS_LINK", "roce"}, {"NCCL_IB_ADAPTIVE_ROUTING", "1"}}, 32 * kKiB, 2);
}

struct Classes {
  uint64_t serviceLevel;
  uint64_t data;
  uint64_t cts;
};

// NCCL 2.28.3 does that for a child that shares its parent's resources.
TEST(TrafficClass, LastsThoughItsCommunicatorIsFinalizedBeforeItConnects) {
  run(simulatedHost({{"SIMVERBS_LINK", "roce"}}), [] {
    Net parent(0, 5);
    ASSERT_EQ(parent.finalize(), ncclSuccess);
    transfer(connectLoop(parent), sample());
    EXPECT_EQ(host::count(&Counters::lastTrafficClass), 5U);
    host::exitNow();
  });
}

// NCCL gives the class to the sender alone under v10, and to both ends from v11.
void expectClasses(int version, int trafficClass, const Environment& settings, Classes expected) {
  SCOPED_TRACE("v" + std::to_string(version) + " " + testing::PrintToString(settings));
  const HostSpec spec = simulatedHost({{"SIMVERBS_LINK", "roce"}}).with(settings);
  const Script sender = [&] {
    Net net(version, trafficClass);
    sendAll(connectToPeer(net), sample());
    EXPECT_EQ(host::count(&Counters::lastServiceLevel), expected.serviceLevel);
    EXPECT_EQ(host::count(&Counters::lastTrafficClass), expected.data);
  };
  const Script receiver = [&] {
    Net net(version, trafficClass);
    receiveAll(acceptPeer(net), sample());
    EXPECT_EQ(host::count(&Counters::lastServiceLevel), expected.serviceLevel);
    EXPECT_EQ(host::count(&Counters::lastTrafficClass), expected.cts);
  };
  run({spec, sender}, {spec, receiver});
}

TEST(TrafficClass, ComesFromTheCommunicator) {
  for (const int version : {10, 11, 12}) expectClasses(version, 5, {}, {5, 5, 5});
  expectClasses(12, NCCL_NET_TRAFFIC_CLASS_UNDEF, {}, {0, 0, 0});
}

TEST(TrafficClass, YieldsToNcclsVariables) {
  expectClasses(12, 5, {{"NCCL_IB_SL", "3"}}, {3, 5, 5});
  expectClasses(10, 5, {{"NCCL_IB_TC", "106"}}, {5, 106, 106});
  expectClasses(8, 5, {{"NCCL_IB_TC", "106"}, {"NCCL_IB_FIFO_TC", "192"}}, {0, 106, 192});
}

TEST(TrafficClass, BelongsToEachCommunicator) {
  run(simulatedHost({{"SIMVERBS_LINK", "roce"}}), [] {
    Net one(0, 3);
    Net other(0, 6);
    transfer(connectLoop(one), sample());
    EXPECT_EQ(host::count(&Counters::lastTrafficClass), 3U);
    transfer(connectLoop(other), sample());
    EXPECT_EQ(host::count(&Counters::lastTrafficClass), 6U);
  });
}

}  // namespace
}  // namespace braid::contract
