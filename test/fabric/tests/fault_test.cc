// One kind of fault at a time, in virtual time, so that the times are exact.
#include <gmock/gmock.h>

#include "common/system.h"
#include "host_pair.h"
#include "socket_faults.h"

namespace braid::fabric {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;

constexpr const char* kToTcp = "goes over TCP";
constexpr const char* kBack = "is back\n";
const Variables kStagesAtOnce{{"BRAID_STAGING_DELAY_MS", "0"}};

class Faults : public testing::Test {
 protected:
  // One flow from rank 0, which has run for a while.
  void start(const HostPair::Options& options = {}, const Flow::Shape& shape = {}) {
    nics_ = options.nics;
    pair_.emplace(options);
    flow_ = &pair_->connect(0, shape);
    pair_->run(100ms);
    pair_->takeLongestStall();
  }

  void TearDown() override {
    if (!ended_ && !HasFailure()) {
      EXPECT_NO_THROW(pair_->finish());
    }
    if (HasFailure()) std::fputs(pair_->log.c_str(), stderr);
  }

  sim::Network& network() { return pair_->network(); }

  void setAllLinks(int host, bool up) {
    for (int nic = 0; nic < nics_; ++nic) network().setLink({host, nic}, up);
  }
  void setAllLoss(int host, bool on) {
    for (int nic = 0; nic < nics_; ++nic) network().setLoss({host, nic}, on, on);
  }

  // What the sender writes on a NIC in the next 100 ms, as a share of that NIC's rate.
  double loadOn(int nic) {
    const uint64_t before = pair_->bytesWritten(0, nic);
    pair_->run(100ms);
    return static_cast<double>(pair_->bytesWritten(0, nic) - before) / 12.5e6;
  }

  Nanoseconds stallIn(Nanoseconds time) {
    pair_->run(time);
    return pair_->takeLongestStall();
  }

  Nanoseconds awaitLine(const char* words, size_t count, Nanoseconds limit) {
    return pair_->runUntil([&] { return pair_->linesWith(words) >= count; }, limit);
  }

  // The plugin's error, and when it came.
  std::pair<std::string, Nanoseconds> awaitError(Nanoseconds limit) {
    ended_ = true;
    const Nanoseconds start = pair_->now();
    try {
      pair_->run(limit);
    } catch (const Error& error) {
      EXPECT_EQ(error.fault(), Fault::kRemote);
      return {error.what(), pair_->now() - start};
    }
    return {"(no error)", limit};
  }

  // TCP is real, and takes no virtual time, so a flow on it must be kept short.
  void carry(size_t messages) {
    flow_->wrapUp();
    flow_->shape.messages += messages;
    pair_->runUntil([&] { return flow_->isDone(flow_->in) && flow_->isDone(flow_->out); }, 3s);
  }

  std::optional<HostPair> pair_;
  Flow* flow_ = nullptr;
  int nics_ = 0;
  bool ended_ = false;
};

struct Outage {
  const char* name;
  void (*apply)(sim::Network&, bool on);
  Nanoseconds longestStall;
};

std::ostream& operator<<(std::ostream& out, const Outage& outage) { return out << outage.name; }

class OneRail : public Faults, public testing::WithParamInterface<std::tuple<Outage, bool>> {};

TEST_P(OneRail, IsCoveredAtOnceAndTakenBack) {
  const auto& [outage, far] = GetParam();
  start({.nicsPerRootPort = far ? 1 : 2});
  EXPECT_LT(loadOn(1), 0.01);

  outage.apply(network(), true);
  EXPECT_LT(stallIn(700ms), outage.longestStall);
  EXPECT_GT(loadOn(1), 0.9);

  outage.apply(network(), false);
  EXPECT_LT(awaitLine(kBack, 2, 10s), 5s);
  EXPECT_LT(stallIn(500ms), 50ms);
  EXPECT_GT(loadOn(0), 0.9);
  EXPECT_EQ(pair_->linesWith(" is down: "), 2) << "one line at each end";
  EXPECT_EQ(pair_->linesWith(kToTcp), 0);
}

const std::array kOutages{
    Outage{"OwnLinkDown",
           [](sim::Network& network, bool on) {
             network.setLink({0, 0}, !on);
           },
           100ms},
    Outage{"PeersLinkDown",
           [](sim::Network& network, bool on) {
             network.setLink({1, 0}, !on);
           },
           100ms},
    Outage{"DataLost",
           [](sim::Network& network, bool on) {
             network.setLoss({0, 0}, on, false);
           },
           300ms},
    Outage{"AcknowledgementsLost",
           [](sim::Network& network, bool on) {
             network.setLoss({0, 0}, false, on);
           },
           300ms},
    Outage{"GidMoved",
           [](sim::Network& network, bool on) {
             network.moveGid({1, 0}, on ? -1 : 4);
           },
           300ms},
};

INSTANTIATE_TEST_SUITE_P(Outages, OneRail, testing::Combine(testing::ValuesIn(kOutages), testing::Bool()),
                         [](const auto& named) {
                           return std::string(std::get<0>(named.param).name) +
                                  (std::get<1>(named.param) ? "Far" : "Near");
                         });

TEST_F(Faults, ABriefLossIsMadeGoodWithoutTheQueuePairsTimeout) {
  start({.nics = 1});
  setAllLoss(1, true);
  pair_->run(20ms);
  setAllLoss(1, false);
  EXPECT_LT(stallIn(500ms), 150ms);
  EXPECT_EQ(pair_->linesWith("route"), 0);
}

TEST_F(Faults, TheRailMayDieTogetherWithTheOnlyWayForHandshakes) {
  start({.nicsPerRootPort = 1});
  const uint64_t queuePairs = pair_->queuePairsMade(0, 1);
  EXPECT_EQ(queuePairs, 1) << "a spare, ahead of need";
  for (const int stream : listStreams()) deafenStream(stream);
  network().setLoss({0, 0}, true, true);
  EXPECT_LT(stallIn(500ms), 300ms);
  EXPECT_GT(loadOn(1), 0.9);
}

TEST_F(Faults, ARouteThatHasOpenedOnlyAtTheReceiverHoldsNothingUp) {
  start();
  network().setLink({1, 0}, false);
  pair_->run(700ms);
  network().setLink({1, 0}, true);
  // The probe is on its way. The stream that asked for its lane is the older of the two newest.
  const uint64_t written = pair_->bytesWritten(0, 0);
  pair_->runUntil([&] { return pair_->bytesWritten(0, 0) != written; }, 10s);
  const int senders = listStreams().end()[-2];
  deafenStream(senders);
  pair_->takeLongestStall();
  EXPECT_LT(stallIn(300ms), 20ms);
  EXPECT_EQ(pair_->linesWith(kBack), 1) << "only the receiver has the lane";

  resetStream(senders);
  awaitLine(kBack, 2, 10s);
  EXPECT_LT(stallIn(500ms), 50ms);
  EXPECT_GT(loadOn(0), 0.9);
}

TEST_F(Faults, AFarNicCarriesGpuMemoryThroughABounceBufferAndOnlyWhileItMust) {
  start({.nicsPerRootPort = 1, .variables = kStagesAtOnce, .gpuMemory = {true, true}});
  EXPECT_EQ(pair_->staging.copiedBytes, 0);
  network().setLink({1, 0}, false);
  EXPECT_LT(stallIn(300ms), 100ms);
  EXPECT_GT(loadOn(1), 0.8);
  EXPECT_GT(pair_->staging.copiedBytes, 2 * (pair_->bytesWritten(0, 1) - 8192) * 9 / 10) << "down here, and up there";
  EXPECT_EQ(pair_->linesWith(kToTcp), 0);

  network().setLink({1, 0}, true);
  awaitLine(kBack, 2, 5s);
  pair_->run(100ms);
  const uint64_t staged = pair_->staging.copiedBytes;
  EXPECT_GT(loadOn(0), 0.9);
  EXPECT_EQ(pair_->staging.copiedBytes, staged);
}

// As under LL, whose send buffer is on the host.
TEST_F(Faults, NorDoesHostMemoryKeepGoingToTheReceiversBounceBuffer) {
  start({.nicsPerRootPort = 1, .variables = kStagesAtOnce, .gpuMemory = {false, true}});
  network().setLink({1, 0}, false);
  pair_->run(300ms);
  EXPECT_GT(loadOn(1), 0.8);

  network().setLink({1, 0}, true);
  awaitLine(kBack, 2, 5s);
  pair_->run(100ms);
  const uint64_t staged = pair_->staging.copiedBytes;
  pair_->run(1s);
  EXPECT_EQ(pair_->staging.copiedBytes, staged);
}

// The GPU's only near NIC goes down, with a far one or only TCP to stand in for it.
class GpuFlap : public Faults, public testing::WithParamInterface<int> {
 protected:
  void SetUp() override {
    start({.nics = GetParam(), .nicsPerRootPort = 1, .gpuMemory = {true, true}, .longestStep = 5ms});
    carry(0);
  }

  // Returns how long the messages take.
  Nanoseconds send(Flow& flow, size_t messages, Nanoseconds limit) {
    flow.shape.messages += messages;
    return pair_->runUntil([&] { return flow.isDone(flow.in) && flow.isDone(flow.out); }, limit);
  }

  void expectStockWouldDoTheSame(Nanoseconds flap) {
    network().setLink({1, 0}, false);
    flow_->shape.messages += 10;
    int holds = 0;
    for (const Nanoseconds end = pair_->now() + flap; pair_->now() < end; pair_->step()) holds += pair_->staging.holds;
    network().setLink({1, 0}, true);
    EXPECT_LT(send(*flow_, 0, 5s), 700ms);
    pair_->run(5s);
    EXPECT_EQ(holds, 0);
    EXPECT_EQ(pair_->staging.copiedBytes, 0);
  }
};
INSTANTIATE_TEST_SUITE_P(Faults, GpuFlap, testing::Values(1, 2),
                         [](const auto& named) { return named.param == 1 ? "BesideTcp" : "BesideAFarNic"; });

TEST_P(GpuFlap, OfTwoSecondsStagesNothing) { expectStockWouldDoTheSame(2s); }

TEST_P(GpuFlap, ThatStockRidesOutStagesNothingOnAFullGpu) {
  pair_->staging.hasRoomForContext = false;
  expectStockWouldDoTheSame(30s);
  EXPECT_EQ(pair_->linesWith("GPU memory waits for its NIC"), 2);
}

TEST_P(GpuFlap, ThatWouldEndAStockJobIsStagedEvenOnAFullGpu) {
  pair_->staging.hasRoomForContext = false;
  network().setLink({1, 0}, false);
  EXPECT_THAT(send(*flow_, 10, 60s), AllOf(testing::Gt(34s), testing::Lt(37s)));
}

TEST_P(GpuFlap, LeavesNothingHeldThoughTheConnectionIsIdleWhenItEnds) {
  const uint64_t registrations = pair_->registrations(1, nics_ - 1);
  network().setLink({1, 0}, false);
  EXPECT_THAT(send(*flow_, 10, 10s), AllOf(testing::Gt(3s), testing::Lt(5500ms)));
  EXPECT_GT(pair_->staging.holds, 0);
  pair_->run(10s);
  network().setLink({1, 0}, true);
  pair_->runUntil([&] { return pair_->staging.holds == 0; }, 15s);
  EXPECT_LE(pair_->registrations(1, nics_ - 1), registrations + 1) << "a spare has its ring";
  const uint64_t staged = pair_->staging.copiedBytes;
  send(*flow_, 10, 100ms);
  EXPECT_EQ(pair_->staging.copiedBytes, staged);
}

TEST_P(GpuFlap, IsNotCountedFromAnEarlierOneThatAnIdleConnectionHasSleptSince) {
  pair_->staging.hasRoomForContext = false;
  for (int flap = 0; flap < 2; ++flap) {
    network().setLink({1, 0}, false);
    flow_->shape.messages += 10;
    pair_->run(2500ms);
    network().setLink({1, 0}, true);
    send(*flow_, 0, 5s);
    pair_->run(40s);
  }
  EXPECT_EQ(pair_->staging.copiedBytes, 0);
}

// As the rounds of an all-to-all do.
TEST_P(GpuFlap, IsWaitedForOnceByConnectionsThatMeetItInTurn) {
  Flow& second = pair_->connect(1, {.messages = 0});
  network().setLink({1, 0}, false);
  EXPECT_GT(send(*flow_, 10, 10s), 3s);
  EXPECT_LT(send(second, 10, 10s), 1500ms);
}

TEST_F(Faults, HostsThatEachLoseAnotherRailUseACrossingRoute) {
  start();
  network().setLink({0, 0}, false);
  network().setLink({1, 1}, false);
  EXPECT_LT(stallIn(500ms), 150ms);  // each end learns of the other's link by the listener
  EXPECT_GT(loadOn(1), 0.9);
  EXPECT_EQ(pair_->linesWith(kToTcp), 0);
}

TEST_F(Faults, FailoverIsOffForBothEndsIfItIsOffAtOne) {
  start({.variables = {{"NCCL_IB_TIMEOUT", "14"}}, .secondRanks = {{"BRAID_FAILOVER", "off"}}});
  EXPECT_EQ(pair_->linesWith("BRAID_FAILOVER is off on"), 1);
  network().setLink({1, 0}, false);
  EXPECT_THAT(awaitError(2s).first, AllOf(HasSubstr("sim0:1"), HasSubstr("retr")));
  EXPECT_EQ(pair_->bytesWritten(0, 1), 0);
}

TEST_F(Faults, TheWaitForARouteOutlastsThatOfNcclsOwnQueuePairs) {
  start({.nics = 1, .variables = {{"BRAID_TRANSPORT", "verbs"}, {"NCCL_IB_TIMEOUT", "22"}}, .longestStep = 20ms});
  setAllLinks(1, false);
  pair_->run(140s);
  setAllLinks(1, true);
  carry(10);
}

TEST_F(Faults, TcpTakesOverFromTheLastRailAndHandsBack) {
  start({.variables = kStagesAtOnce, .gpuMemory = {true, true}});
  setAllLinks(1, false);
  carry(100);
  EXPECT_LT(pair_->takeLongestStall(), 100ms);
  EXPECT_EQ(pair_->linesWith(kToTcp), 1);
  EXPECT_GE(pair_->staging.copiedBytes, 2 * 100 * flow_->shape.largest);

  setAllLinks(1, true);
  pair_->runUntil([&] { return carry(1), pair_->run(20ms), pair_->linesWith("back on RDMA") != 0; }, 5s);
  flow_->shape.messages = SIZE_MAX;
  EXPECT_GT(loadOn(0) + loadOn(1), 0.9);
  EXPECT_EQ(listStreams().size(), 2) << "the two ends of the keepalive stream";
}

TEST_F(Faults, TcpAlsoTakesOverFromSilence) {
  start();
  setAllLoss(0, true);
  carry(100);
  EXPECT_LT(pair_->takeLongestStall(), 2s);
  EXPECT_EQ(pair_->linesWith(kToTcp), 1);
}

TEST_F(Faults, WithNoRouteTheErrorNamesEachAfterTheTimeout) {
  start({.variables = {{"BRAID_TRANSPORT", "verbs"}, {"BRAID_ROUTE_TIMEOUT_MS", "3000"}}, .longestStep = 2ms});
  network().setLink({0, 0}, false);
  setAllLoss(1, true);
  const auto [error, time] = awaitError(10s);
  EXPECT_THAT(error, AllOf(HasSubstr("no route for 3 s"), HasSubstr(hostName()), HasSubstr("sim0:1"),
                           HasSubstr("link is down"), HasSubstr("sim1:1"), HasSubstr("BRAID_TRANSPORT=verbs")));
  EXPECT_GT(time, 3s);
  EXPECT_LT(time, 4500ms);
}

TEST_F(Faults, AnOutageShorterThanTheTimeoutIsOnlyAPause) {
  start(
      {.nics = 1, .variables = {{"BRAID_TRANSPORT", "verbs"}, {"BRAID_ROUTE_TIMEOUT_MS", "5000"}}, .longestStep = 2ms});
  for (int outage = 0; outage < 3; ++outage) {
    setAllLinks(outage % 2, false);
    pair_->run(2500ms);
    setAllLinks(outage % 2, true);
    const size_t before = flow_->in.done;
    pair_->runUntil([&] { return flow_->in.done > before + 10; }, 2200ms);
  }
}

TEST_F(Faults, WithFailoverOffTheFirstErrorIsFinal) {
  start({.variables = {{"BRAID_FAILOVER", "off"}, {"NCCL_IB_TIMEOUT", "14"}}});
  network().setLink({1, 0}, false);
  EXPECT_THAT(awaitError(2s).first, AllOf(HasSubstr("sim0:1"), HasSubstr("retr")));
}

TEST_F(Faults, APauseStormIsNoFault) {
  start();
  for (int storm = 0; storm < 10; ++storm) {
    for (const bool on : {true, false}) {
      for (int nic = 0; nic < nics_; ++nic) network().setPaused({storm % 2, nic}, on);
      pair_->run(on ? storm * 100ms : 20ms);
    }
  }
  EXPECT_EQ(pair_->linesWith("route"), 0);
  EXPECT_GT(loadOn(0), 0.5);
}

TEST_F(Faults, ASlowRailIsNotADeadOne) {
  start({.nics = 1, .longestStep = 2ms});
  network().setRate(sim::NicId{0, 0}, 1e6);
  EXPECT_LT(stallIn(20s), 2s);
  EXPECT_EQ(pair_->linesWith(kToTcp), 0);
  EXPECT_LE(pair_->linesWith("route"), 8);
}

TEST_F(Faults, APeerMayBeStoppedOrBusyForAnyTime) {
  start({.variables = {{"BRAID_ROUTE_TIMEOUT_MS", "1000"}}, .longestStep = 20ms});
  for (bool* idle : {&pair_->stopped[0], &pair_->stopped[1], &flow_->in.holdsBack, &flow_->out.holdsBack}) {
    *idle = true;
    pair_->run(20s);
    *idle = false;
    EXPECT_GT(loadOn(0) + loadOn(1), 0.5);
  }
  EXPECT_EQ(pair_->linesWith("route"), 0);
}

TEST_F(Faults, NorIsAStoppedPeerToBlameForAFlapThatItSleptThrough) {
  start({.nics = 1, .variables = {{"BRAID_ROUTE_TIMEOUT_MS", "1000"}}, .longestStep = 5ms});
  for (const int sleeper : {0, 1}) {
    pair_->stopped[sleeper] = true;
    setAllLinks(1 - sleeper, false);
    pair_->run(200ms);
    setAllLinks(1 - sleeper, true);
    pair_->run(5s);
    pair_->stopped[sleeper] = false;
    carry(20);
    pair_->runUntil([&] { return carry(1), pair_->run(20ms), listStreams().size() == 2; }, 5s);
    flow_->shape.messages = SIZE_MAX;
    pair_->run(20ms);
  }
}

TEST_F(Faults, APeerThatClosesIsReportedEvenIfTheKeepaliveIsDead) {
  start();
  for (const int stream : listStreams()) deafenStream(stream);
  pair_->runUntil([&] { return pair_->close(flow_->out); }, 2s);
  const auto [error, time] = awaitError(5s);
  EXPECT_THAT(error, HasSubstr("the peer closed or exited"));
  EXPECT_LT(time, 2s);
}

TEST_F(Faults, AReceiverMayCloseThoughItsLastAcknowledgementWasLost) {
  start({.nics = 1, .variables = {{"BRAID_TRANSPORT", "auto"}}});
  carry(0);
  flow_->out.holdsBack = true;
  ++flow_->shape.messages;
  pair_->run(50ms);
  network().setLoss({0, 0}, false, true);
  flow_->out.holdsBack = false;
  pair_->runUntil([&] { return flow_->isDone(flow_->in); }, 100ms);
  network().setLoss({0, 0}, false, false);
  pair_->runUntil([&] { return pair_->close(flow_->in); }, 2s);
  EXPECT_FALSE(flow_->isDone(flow_->out));
  pair_->runUntil([&] { return flow_->isDone(flow_->out); }, 2s);
}

class ClosedInAnOutage : public Faults {
 protected:
  // Its last send is complete, and has reached nobody. The stopped rank takes no new streams.
  void SetUp() override {
    start({.variables = {{"BRAID_TRANSPORT", "tcp"}}, .longestStep = 2ms},
          {.smallest = 100, .largest = 100, .messages = 3});
    for (Flow*& other : others_) {
      other = &pair_->connect(1, {.messages = 0});
      ++pair_->client;
    }
    carry(0);
    for (const int stream : listStreams()) deafenStream(stream);
    pair_->stopped[1] = true;
    ++flow_->shape.messages;
    pair_->runUntil([&] { return flow_->isDone(flow_->out); }, 100ms);
    pair_->runUntil([&] { return pair_->close(flow_->out); }, 2s);
  }

  void abortCommunicator(ClientId client) {
    Flow& flow = *others_[client];
    flow.shape.messages = 1;
    pair_->step();
    ASSERT_TRUE(pair_->close(flow.in));
    flow.shape.messages = 0;
    flow.in.requests.clear();
  }

  std::array<Flow*, 2> others_{};  // one of the closed flow's communicator, and one of another
};

TEST_F(ClosedInAnOutage, AnotherCommunicatorsAbortDropsNothing) {
  abortCommunicator(1);
  pair_->run(2s);
  pair_->stopped[1] = false;
  pair_->runUntil([&] { return flow_->isDone(flow_->in); }, 10s);
}

TEST_F(ClosedInAnOutage, AnAbortLeavesNothingOfItsCommunicatorBehind) {
  abortCommunicator(0);
  pair_->run(2s);
  pair_->stopped[1] = false;
  EXPECT_THAT(awaitError(10s).first, HasSubstr("the peer closed or exited"));
}

TEST_F(ClosedInAnOutage, ASenderStillDeliversWhatItHasCalledDone) {
  pair_->run(20s);
  pair_->stopped[1] = false;
  pair_->runUntil([&] { return flow_->isDone(flow_->in); }, 10s);
}

TEST_F(ClosedInAnOutage, ASenderGivesUpWhenTheKernelWould) {
  pair_->run(Comm::kLingerTime);
  pair_->stopped[1] = false;
  EXPECT_THAT(awaitError(10s).first, HasSubstr("the peer closed or exited"));
}

TEST_F(Faults, ARailThatKeepsFlappingIsHeldBackLongerEachTime) {
  start({.longestStep = 2ms}, {.window = 1});
  network().setRate(sim::NicId{0, 1}, 10e6);
  std::vector<Nanoseconds> waits;
  for (size_t flap = 1; flap <= 5; ++flap) {
    network().setLink({0, 0}, false);
    pair_->run(100ms);
    network().setLink({0, 0}, true);
    waits.push_back(awaitLine(kBack, 2 * flap, 20s));
  }
  EXPECT_LT(waits[1], 200ms);
  EXPECT_GT(waits[2], 1s);
  EXPECT_GT(waits[4], 3 * waits[2]);
  EXPECT_GT(pair_->linesWith("held back"), 0);
}

TEST_F(Faults, ProbesBackOffAndNeverEnd) {
  start();
  network().setLoss({1, 0}, true, true);
  pair_->run(500ms);
  carry(0);
  const uint64_t before = pair_->queuePairsMade(0, 0);
  pair_->longestStep = 5ms;
  for (const Nanoseconds end = pair_->now() + 30s; pair_->now() < end; pair_->run(100ms)) carry(1);
  EXPECT_THAT(pair_->queuePairsMade(0, 0) - before, AllOf(testing::Ge(10), testing::Le(20)));

  pair_->longestStep = 1min;
  pair_->run(6h);
  pair_->longestStep = 1ms;
  flow_->shape.messages = SIZE_MAX;
  pair_->run(200ms);
  network().setLoss({1, 0}, false, false);
  EXPECT_LT(awaitLine(kBack, 2, 10s), 5s);
}

TEST_F(Faults, AConnectionMadeInAnOutageNeedNotWaitAndGetsTheRailLater) {
  start();
  network().setLoss({1, 0}, true, true);
  pair_->run(500ms);
  carry(0);
  const Nanoseconds before = pair_->now();
  flow_ = &pair_->connect(0);
  EXPECT_LT(pair_->now() - before, 50ms);
  EXPECT_GT(loadOn(1), 0.8);
  network().setLoss({1, 0}, false, false);
  awaitLine(kBack, 2, 5s);
  pair_->run(500ms);
  EXPECT_GT(loadOn(0), 0.9);
}

TEST_F(Faults, AFailedNicIsLeftBehind) {
  start();
  network().failNic({1, 0});
  EXPECT_LT(stallIn(500ms), 100ms);
  EXPECT_GT(loadOn(1), 0.9);
}

TEST_F(Faults, TheLogIsBoundedHoweverOftenALinkFlaps) {
  start({.longestStep = 2ms}, {.window = 1});
  for (int flap = 0; flap < 200; ++flap) {
    network().setLink({0, 1}, flap % 2 != 0);
    pair_->run(10ms);
  }
  EXPECT_THAT(pair_->linesWith("rank 0"), AllOf(testing::Gt(30), testing::Lt(40)));
  EXPECT_GT(pair_->linesWith("such lines before it were left out"), 0);
}

}  // namespace
}  // namespace braid::fabric
