// Faults that take hours, or a rare order of events, and rails that get in each other's way. In virtual time.
#include <gmock/gmock.h>

#include "host_pair.h"

namespace braid::fabric {
namespace {

using namespace std::chrono_literals;

class Field : public testing::Test {
 protected:
  void start(const HostPair::Options& options = {}, const Flow::Shape& shape = {}) {
    pair_.emplace(options);
    flow_ = &pair_->connect(0, shape);
    pair_->run(50ms);
  }

  void TearDown() override {
    if (!HasFailure()) {
      EXPECT_NO_THROW(pair_->finish());
    }
    if (HasFailure()) std::fputs(pair_->log.c_str(), stderr);
  }

  sim::Network& network() { return pair_->network(); }

  // Keeps the connection in use at little cost.
  void trickle(Nanoseconds time) {
    flow_->wrapUp();
    pair_->longestStep = 10ms;
    for (const Nanoseconds end = pair_->now() + time; pair_->now() < end; pair_->run(100ms)) ++flow_->shape.messages;
  }

  void expectRailRejoins(Nanoseconds within) {
    for (const Nanoseconds end = pair_->now() + within; pair_->linesWith("is back\n") < 2 && pair_->now() < end;)
      trickle(100ms);
    flow_->shape.messages = SIZE_MAX;
    pair_->longestStep = 200us;
    pair_->run(200ms);
    const uint64_t before = pair_->bytesWritten(0, 0);
    pair_->run(100ms);
    EXPECT_GT(pair_->bytesWritten(0, 0) - before, 11'000'000) << "of 12,500,000";
  }

  std::optional<HostPair> pair_;
  Flow* flow_ = nullptr;
};

// The job talks for five seconds in every ten minutes. Each probe takes a queue pair.
TEST_F(Field, ProbesKeepTheirPaceThroughSixHoursAndTheRailRejoins) {
  start();
  network().setLoss({1, 0}, true, true);
  pair_->run(300ms);
  trickle(10s);
  const std::string logAtFirst = pair_->log;
  for (int period = 0; period < 36; ++period) {
    const uint64_t before = pair_->queuePairsMade(0, 0);
    trickle(5s);
    ASSERT_THAT(pair_->queuePairsMade(0, 0) - before, testing::AllOf(testing::Ge(1), testing::Le(4))) << period;
    pair_->run(2s);
    pair_->longestStep = 1min;
    pair_->run(10min);
  }
  EXPECT_EQ(pair_->log, logAtFirst);
  network().setLoss({1, 0}, false, false);
  expectRailRejoins(5s);
}

class AtEitherHost : public Field, public testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(Field, AtEitherHost, testing::Values(0, 1));

// The address was in slot 3, where a link-local one is afterwards.
TEST_P(AtEitherHost, AnAddressThatReturnsAfterItsPortAndInAnotherSlotIsFound) {
  const sim::NicId nic{GetParam(), 0};
  start();
  network().setLink(nic, false);
  network().moveGid(nic, -1);
  pair_->run(100ms);
  network().setLink(nic, true);
  trickle(5s);
  EXPECT_EQ(pair_->linesWith("is back\n"), 0);
  network().moveGid(nic, 2);
  expectRailRejoins(3s);

  trickle(100ms);
  const uint64_t before = pair_->bytesWritten(0, 0);
  flow_ = &pair_->connect(0);
  pair_->run(50ms);
  EXPECT_GT(pair_->bytesWritten(0, 0) - before, 4'000'000) << "a new connection uses it too";
}

// What is held at the receiver is slices, and at the sender acknowledgements and CTS messages. Each names a place in a
// ring that other messages have by the time it arrives. The flow checks every byte, and that free buffers stay blank.
TEST_P(AtEitherHost, WhatArrivesAfterTheRingsHaveWrappedCompletesNothing) {
  const sim::NicId nic{GetParam(), 0};
  start({}, {.smallest = 1, .largest = 20 << 10});
  network().holdArrivals(nic, true);
  const size_t before = flow_->in.done;
  pair_->runUntil([&] { return flow_->in.done > before + size_t{5} * kMaxMessages; }, 2s);
  EXPECT_GT(pair_->linesWith(" is down: "), 0);

  flow_->out.holdsBack = true;
  pair_->run(20ms);
  ASSERT_FALSE(flow_->in.requests.empty());
  const size_t received = flow_->in.done;
  network().holdArrivals(nic, false);
  pair_->run(100ms);
  EXPECT_EQ(flow_->in.done, received);

  flow_->out.holdsBack = false;
  pair_->runUntil([&] { return pair_->linesWith("is back\n") == 2; }, 5s);
}

TEST_F(Field, AnAbortNeedsNothingOfAPeerThatIsCutOff) {
  start();
  pair_->stopped[1] = true;
  for (const int nic : {0, 1}) network().setLoss({1, nic}, true, true);
  pair_->run(20ms);
  ASSERT_FALSE(flow_->out.requests.empty());
  EXPECT_TRUE(pair_->close(flow_->out)) << "in no time at all";

  pair_->stopped = {true, false};
  ASSERT_FALSE(flow_->in.requests.empty());
  EXPECT_TRUE(pair_->close(flow_->in));
  pair_->stopped = {};
  for (Flow::End* end : {&flow_->out, &flow_->in}) {
    for (const auto& request : end->requests) end->pool->giveBack(request.second, Pool::kSlotBytes);
  }
}

// Both NICs claim 1 Gbit/s. Alone they do 800 and 400 Mbit/s.
class SharedBottleneck : public Field, public testing::WithParamInterface<bool> {
 protected:
  static constexpr double kBetter = 800e6;
  static constexpr double kWorse = 400e6;
  static constexpr size_t kBytes = 128 << 10;
  // Two slices side by side take 10.5 ms on the worse rail at half its rate. Any more would slow a rail that is alone.
  static constexpr Nanoseconds kBetweenAcks = 11ms;

  // The payload's rate over `time`, as a share of the better rail's. While both have just sent, both go at `factor`.
  double runWith(double factor, Nanoseconds time) {
    const size_t before = received();
    for (const Nanoseconds end = pair_->now() + time; pair_->now() < end; pair_->run(500us)) {
      bool both = true;
      for (const int nic : {0, 1}) {
        const uint64_t written = pair_->bytesWritten(0, nic);
        if (std::exchange(written_[nic], written) != written) sentAt_[nic] = pair_->now();
        both &= pair_->now() < sentAt_[nic] + kBetweenAcks;
      }
      network().setRate(sim::NicId{0, 0}, kWorse * (both ? factor : 1));
      network().setRate(sim::NicId{0, 1}, kBetter * (both ? factor : 1));
    }
    const double bits = static_cast<double>((received() - before) * kBytes) * 8;
    return bits / toSeconds(time) / (kBetter * sim::NetworkOptions().efficiency());
  }

  size_t received() {
    size_t messages = 0;
    for (const Flow& flow : pair_->flows()) messages += flow.in.done;
    return messages;
  }

  std::array<uint64_t, 2> written_{};
  std::array<Nanoseconds, 2> sentAt_{};
};
INSTANTIATE_TEST_SUITE_P(Field, SharedBottleneck, testing::Bool(),
                         [](const auto& named) { return named.param ? "AChannelOnEach" : "OneThatBorrows"; });

TEST_P(SharedBottleneck, GiveWayToTheBetterRailWhileTheySlowEachOther) {
  const bool channelOnEach = GetParam();
  const Flow::Shape shape{.window = 5, .smallest = kBytes, .largest = kBytes};
  start({.variables = {{"BRAID_BORROW", channelOnEach ? "auto" : "near"}}}, shape);
  if (channelOnEach) pair_->connect(0, shape, /*primary=*/1);
  EXPECT_LT(runWith(0.5, 1s), 0.8);
  runWith(0.5, 3500ms);
  EXPECT_GT(runWith(0.5, 1s), 0.97);
  EXPECT_EQ(pair_->linesWith("the rails slow each other: sim1:1 alone"), 1);

  runWith(1, 2500ms);
  EXPECT_GT(runWith(1, 300ms), 1.35);
}

}  // namespace
}  // namespace braid::fabric
