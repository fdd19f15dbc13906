// Connecting where something is wrong from the start, or goes wrong in the handshake. In virtual time.
#include <gmock/gmock.h>

#include "host_pair.h"
#include "socket_faults.h"

namespace braid::fabric {
namespace {

using namespace std::chrono_literals;

class Start : public testing::Test {
 protected:
  void TearDown() override {
    if (!HasFailure()) {
      EXPECT_NO_THROW(pair_->finish());
    }
    if (HasFailure()) std::fputs(pair_->log.c_str(), stderr);
  }

  sim::Network& network() { return pair_->network(); }

  // Returns how long that takes.
  Nanoseconds connect(const std::function<void()>& eachStep = [] {}) {
    const Nanoseconds start = pair_->now();
    flow_ = &pair_->connect(0, {.messages = 0}, 0, eachStep);
    return pair_->now() - start;
  }

  void carry(size_t messages) {
    flow_->shape.messages += messages;
    pair_->runUntil([&] { return flow_->isDone(flow_->in) && flow_->isDone(flow_->out); }, 3s);
  }

  // Keeps the connection in use until that NIC of the sender's carries payload.
  void awaitTrafficOn(int nic, Nanoseconds limit) {
    pair_->runUntil(
        [&] {
          pair_->run(20ms);
          const uint64_t before = pair_->bytesWritten(0, nic);
          carry(4);
          return pair_->bytesWritten(0, nic) - before >= flow_->shape.largest;
        },
        limit);
  }

  std::optional<HostPair> pair_;
  Flow* flow_ = nullptr;
};

class DeadRails : public Start, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(Start, DeadRails, testing::Values("off", "auto", "all"));

TEST_P(DeadRails, HoldNobodyUpAndJoinOnceRepaired) {
  pair_.emplace(HostPair::Options{.nics = 3, .variables = {{"BRAID_BORROW", GetParam()}}});
  for (const int nic : {0, 1}) network().setLoss({1, nic}, true, true);
  EXPECT_LT(connect(), 50ms);
  carry(10);
  pair_->run(2s);
  EXPECT_LT(connect(), 25ms) << "the process has learnt of them";
  carry(10);
  EXPECT_EQ(pair_->linesWith("goes over TCP"), 0);

  flow_ = &pair_->flows().front();
  for (const int nic : {0, 1}) network().setLoss({1, nic}, false, false);
  awaitTrafficOn(0, 5s);
}

TEST_F(Start, ABusyPeerIsNoReasonToOpenStandbyRoutes) {
  pair_.emplace(HostPair::Options{.nics = 3, .longestStep = 2ms});
  std::optional<Nanoseconds> stoppedAt;
  connect([&] {
    if (!stoppedAt && pair_->queuePairsMade(0, 0) != 0) stoppedAt = pair_->now();
    pair_->stopped[1] = stoppedAt && pair_->now() < *stoppedAt + 1500ms;
  });
  EXPECT_EQ(pair_->queuePairsMade(0, 1) + pair_->queuePairsMade(0, 2), 0);
  carry(10);
}

// Streams that stand idle for so long may be dropped, by the listener or for one lost keepalive.
TEST_F(Start, EitherEndMayBeStoppedForLongerThanAnyTimeoutAnywhereInTheHandshake) {
  for (int turn = 0; turn < 2 * 16; ++turn) {
    pair_.emplace(HostPair::Options{.variables = {{"BRAID_TRANSPORT", "tcp"}, {"BRAID_PROBE_TIMEOUT_MS", "3000"}},
                                    .longestStep = 50ms});
    int steps = 0;
    Nanoseconds resumeAt{};
    const auto stopOnce = [&] {
      if (steps++ == turn / 2) resumeAt = pair_->now() + 6s;
      const bool stopped = pair_->now() < resumeAt;
      if (std::exchange(pair_->stopped[turn % 2], stopped) && !stopped)
        std::ranges::for_each(listStreams(), abortStream);
    };
    EXPECT_NO_THROW(connect(stopOnce)) << "rank " << turn % 2 << ", step " << turn / 2;
    pair_->stopped = {};
  }
}

// It could not open later, if the fault also took the only way to the peer's listener.
TEST_F(Start, ASpareOpensThoughItsConnectionIsNeverUsed) {
  pair_.emplace(HostPair::Options{.nics = 2});
  connect();
  pair_->run(100ms);
  EXPECT_EQ(pair_->queuePairsMade(0, 1), 1);
}

class WithFailover : public Start, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(Start, WithFailover, testing::Values("on", "off"));

TEST_P(WithFailover, AConnectionThatBeganOnTcpMovesToRdma) {
  pair_.emplace(HostPair::Options{.nics = 1, .variables = {{"BRAID_FAILOVER", GetParam()}}, .longestStep = 2ms});
  network().setLoss({1, 0}, true, true);
  EXPECT_LT(connect(), 1100ms);
  carry(10);
  EXPECT_EQ(pair_->linesWith("goes over TCP"), 1);
  network().setLoss({1, 0}, false, false);
  awaitTrafficOn(0, 5s);
}

TEST_F(Start, WithoutTcpAConnectionWaitsForItsRoute) {
  pair_.emplace(HostPair::Options{.nics = 1, .variables = {{"BRAID_TRANSPORT", "verbs"}}, .longestStep = 2ms});
  EXPECT_LT(connect([&] { network().setLoss({1, 0}, pair_->now() < 5s, false); }), 10s);
  carry(10);
}

class PortDownAtStart : public Start, public testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(Start, PortDownAtStart, testing::Values(0, 1));

TEST_P(PortDownAtStart, TakesOverFromTcpOnceItIsUp) {
  const sim::NicId nic{GetParam(), 0};
  pair_.emplace(HostPair::Options{.nics = 1, .longestStep = 2ms, .downAtStart = {nic}});
  EXPECT_LT(connect(), 20ms);
  carry(10);
  EXPECT_EQ(pair_->linesWith("traffic goes over TCP, not RDMA"), 1);
  network().setLink(nic, true);
  awaitTrafficOn(0, 5s);
}

TEST_P(PortDownAtStart, JoinsWithAnAddressThatItHadNotThen) {
  const sim::NicId nic{GetParam(), 1};
  pair_.emplace(HostPair::Options{.variables = {{"BRAID_WEIGHTS", "equal"}}, .longestStep = 2ms, .downAtStart = {nic}});
  EXPECT_LT(connect(), 20ms);
  carry(10);
  network().moveGid(nic, 3);
  network().setLink(nic, true);
  awaitTrafficOn(1, 5s);
}

TEST_F(Start, HostsWhosePortsAllLackCablesUsePlainTcp) {
  pair_.emplace(HostPair::Options{.nics = 1, .downAtStart = {{0, 0}, {1, 0}}});
  connect();
  carry(10);
  EXPECT_EQ(pair_->linesWith("route"), 0);
}

class BrokenStreams : public Start, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(Start, BrokenStreams, testing::Values("verbs", "auto", "tcp"));

// A stream that is deaf first loses what its peer takes for sent.
TEST_P(BrokenStreams, AtAnyStepOfTheHandshakeAreReplaced) {
  for (int struck = 0, steps = 1; struck < steps && !HasFailure(); ++struck) {
    for (const bool deafFirst : {false, true}) {
      SCOPED_TRACE(text("at step {}{}", struck, deafFirst ? ", deaf first" : ""));
      if (pair_) pair_->finish();
      pair_.emplace(HostPair::Options{.variables = {{"BRAID_TRANSPORT", GetParam()}}});
      int step = 0;
      EXPECT_LT(connect([&] {
                  if (step == struck && deafFirst) std::ranges::for_each(listStreams(), deafenStream);
                  if (step++ == struck + (deafFirst ? 1 : 0)) std::ranges::for_each(listStreams(), abortStream);
                }),
                100ms);
      if (step <= struck + 1) std::ranges::for_each(listStreams(), abortStream);
      carry(10);
      if (struck == 0) steps = step;
    }
  }
}

}  // namespace
}  // namespace braid::fabric
