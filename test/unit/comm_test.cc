// One comm on a route that the test plays.
#include <gmock/gmock.h>

#include "lone_process.h"

namespace braid::test {
namespace {

// Each poll finds the first buffer filled, and then a violation.
struct ViolatingTransport final : IdleTransport {
  using IdleTransport::IdleTransport;

  void poll(Completions& completions) override {
    if (!violates) return;
    completions.push_back({.kind = Completion::kArrived, .last = true, .count = 8, .offset = 0});
    throw Error(Fault::kRemote, "a violation");
  }

  bool violates = false;
};

class LoneComm : public testing::Test, protected Clock {
 protected:
  Time now() const override { return Time(std::chrono::hours(1)); }

  std::unique_ptr<RecvComm> start() {
    const auto connection = process_.connect({{.shared = route_}});
    connection->makeTransport = [this](uint32_t route, const PostedBuffers* /*posted*/) {
      auto made = std::make_unique<ViolatingTransport>(route, Transport::Traits{});
      transport_ = made.get();
      return made;
    };
    connection->addLane(0, 0);
    return process_.start<RecvComm>(connection);
  }

  RailLoad load_{LinkModel::lossless(0)};
  LoneProcess process_{*this, /*failover=*/true};
  SharedRoute* const route_ = process_.addRoute(load_, 1e9);
  ViolatingTransport* transport_ = nullptr;
};

TEST_F(LoneComm, DoesNotTakeAnOldHandshakeForTheEndOfAnOutage) {
  route_->health.onProven(now());
  route_->health.onFailure("silence", now());
  const auto comm = start();
  EXPECT_TRUE(route_->health.isInOutage());
}

TEST_F(LoneComm, FinishesWhatHasArrivedBeforeAnError) {
  const auto comm = start();
  const Memory memory;
  std::array<std::byte, 8> bytes{};
  const ReceiveBuffer buffer{bytes.data(), bytes.size(), 0, &memory};
  Request* const filled = comm->receive({&buffer, 1});
  Request* const unfilled = comm->receive({&buffer, 1});
  transport_->violates = true;
  int size = 0;
  EXPECT_TRUE(comm->test(*filled, &size));
  EXPECT_EQ(size, 8);
  EXPECT_THROW(comm->test(*unfilled, &size), Error);
}

// Another thread has the completion queue, and has lost its processor. The sender may have closed.
struct HeldUpTransport final : IdleTransport {
  using IdleTransport::IdleTransport;

  AckProgress progress() override { return {.lanes = {{{.acknowledged = acknowledged, .waiting = true}}}}; }
  void catchUp() override { ++acknowledged; }
  bool sendControl(ControlMessage /*message*/) override { return true; }
  bool flush(const std::byte* /*data*/, const Memory& /*memory*/) override { return true; }
  void quiesce(Completions& /*completions*/) override {}

  uint32_t acknowledged = 0;
};

class LoneReceiver : public testing::Test, protected Clock {
 protected:
  LoneReceiver() {
    connection_->makeTransport = [](uint32_t route, const PostedBuffers* /*posted*/) {
      return std::make_unique<HeldUpTransport>(route, Transport::Traits{});
    };
    for (const uint32_t route : {0, 1}) connection_->addLane(route, 0);
    comm_ = process_.start<RecvComm>(connection_);
  }

  Time now() const override { return now_; }

  bool endsWithinSeconds(Request& request) {
    for (int tick = 0; tick < 300; ++tick) {
      if (comm_->test(request, nullptr)) return true;
      comm_->tick(now_ += std::chrono::milliseconds(10));
    }
    return false;
  }

  Time now_{std::chrono::hours(1)};
  const Memory memory_{};
  std::array<std::byte, 8> bytes_{};
  const ReceiveBuffer buffer_{bytes_.data(), bytes_.size(), 0, &memory_};
  RailLoad load_{LinkModel::lossless(0)};
  LoneProcess process_{*this, /*failover=*/true};
  SharedRoute* const route_ = process_.addRoute(load_, 1e9);
  const std::shared_ptr<HandMadeConnection> connection_ =
      process_.connect({{.shared = route_}, {.shared = process_.addRoute(load_, 1e9)}});
  std::unique_ptr<RecvComm> comm_;
};

TEST_F(LoneReceiver, TakesNoCompletionsThatAnotherThreadHoldsUpForSilence) {
  EXPECT_FALSE(endsWithinSeconds(*comm_->receive({&buffer_, 1})));
  EXPECT_FALSE(route_->health.isDown());
}

TEST_F(LoneReceiver, EndsAFlushWhoseRouteBreaksAfterTheSenderHasLeft) {
  Request* const flush = comm_->flush({&buffer_, 1});
  connection_->events.push(ProbeResult{Liveness::kGone});
  for (const uint32_t route : {0, 1}) connection_->events.push(LaneFailed{{route, 0, kFirstGeneration}, "no read"});
  EXPECT_TRUE(endsWithinSeconds(*flush));
}

// Or it would find a killed sender only by the route timeout, for as long as that route is silent.
TEST_F(LoneReceiver, LearnsFromTheSenderWhichRouteIsLost) {
  const auto quiesce = [&](uint32_t route, Cause cause) {
    const ControlMessage message{ControlMessage::kQuiesce, route, kFirstGeneration, static_cast<uint32_t>(cause)};
    connection_->events.push(ControlArrived{message, 1 - route});
    comm_->tick(now_);
  };
  quiesce(1, Cause::kSilence);
  quiesce(0, Cause::kAdministrative);
  EXPECT_EQ(connection_->lost, bit(1));
}

TEST_F(LoneReceiver, ItsReportTellsTheSenderTheSame) {
  const auto connection = process_.connect(connection_->routes);
  connection->makeTransport = connection_->makeTransport;
  for (const uint32_t route : {0, 1}) connection->addLane(route, 0);
  const auto sender = process_.start<SendComm>(connection);
  const auto hear = [&](ControlMessage message) {
    connection->events.push(ControlArrived{message, 0});
    sender->tick(now_);
  };
  hear({ControlMessage::kSuspect, 1, kFirstGeneration, static_cast<uint32_t>(Cause::kSilence)});
  EXPECT_EQ(connection->lost, 0U);
  for (uint32_t lane = 0; lane < kMaxLanesPerRoute; ++lane)
    hear({ControlMessage::kReport, 1, kFirstGeneration, 0, lane});
  EXPECT_EQ(connection->lost, bit(1));
}

// It has a CTS for every message, and delivers all at the next poll.
struct InstantTransport final : IdleTransport {
  using IdleTransport::IdleTransport;

  Sequence receiveCts(Sequence next, Sequence /*limit*/, CtsTable& table) override {
    table[next % kMaxMessages] = {.capacity = 1 << 20, .credit = terms};
    return next + 1;
  }
  void post(uint32_t lane, std::span<const Slice> slices) override { out[lane] += slices.size(); }
  void poll(Completions& completions) override {
    for (const uint8_t lane : {0, 1}) {
      const uint32_t delivered = has(stalled, lane) ? 0 : std::min(out[lane], mostInPoll);
      out[lane] -= delivered;
      if (delivered != 0) completions.push_back({.kind = Completion::kDelivered, .lane = lane, .count = delivered});
    }
    if (asked != 0) completions.push_back({.kind = Completion::kCredit, .count = std::exchange(asked, 0)});
  }
  Credit sendCredit(Credit credit) override { return asked = credit; }

  CreditTerms terms;
  uint32_t mostInPoll = kMaxSlicesPerLane;
  uint32_t stalled = 0;  // a bit for each lane
  std::array<uint32_t, 2> out{};
  Credit asked = 0;
};

class LoneSender : public testing::Test, protected Clock {
 protected:
  static constexpr uint32_t kUntilRest = Params::kRestAfterBytes / Params::kChunkBytes;

  LoneSender() {
    connection_->makeTransport = [this](uint32_t route, const PostedBuffers* /*posted*/) {
      auto made = std::make_unique<InstantTransport>(route, Transport::Traits{});
      transport_ = made.get();
      return made;
    };
    for (const uint32_t lane : {0, 1}) connection_->addLane(0, lane);
    comm_ = process_.start<SendComm>(connection_);
  }

  Time now() const override { return now_; }
  Request& send(size_t bytes = Params::kChunkBytes) {
    return *comm_->send(std::span(bytes_).first(bytes), 0, &memory_);
  }

  // Returns how many of them were measured.
  uint32_t carry(uint32_t messages, size_t bytes = Params::kChunkBytes) {
    const double before = load_.work(now_).bytes;
    for (uint32_t i = 0; i < messages; ++i) {
      for (Request& request = send(bytes); !comm_->test(request, nullptr);) continue;
      now_ += std::chrono::microseconds(3);
    }
    return static_cast<uint32_t>(load_.work(now_).bytes - before) / bytes;
  }

  Time now_{std::chrono::hours(1)};
  std::vector<std::byte> bytes_ = std::vector<std::byte>(1 << 20);
  const Memory memory_{};
  RailLoad load_{LinkModel::lossless(50e9)};
  LoneProcess process_{*this, /*failover=*/true};
  const std::shared_ptr<HandMadeConnection> connection_ =
      process_.connect({{.shared = process_.addRoute(load_, 50e9), .lanes = {.wanted = 2, .most = 2, .repath = true}}});
  InstantTransport* transport_ = nullptr;
  std::unique_ptr<SendComm> comm_;
};

using ShortPath = LoneSender;

TEST_F(ShortPath, IsTakenOnceASoundRailIsMeasuredAndUntilTheNextTick) {
  EXPECT_EQ(carry(4 * kUntilRest), kUntilRest);
  load_.endRest();
  EXPECT_EQ(carry(4 * kUntilRest), kUntilRest);
  EXPECT_EQ(load_.work(now_).rests, 1U);
}

TEST_F(ShortPath, EndsForAllWithAMessageThatNeedsADecision) {
  carry(kUntilRest);
  EXPECT_EQ(carry(1, 1 << 20), 1U) << "it takes two slices";
  EXPECT_EQ(carry(kUntilRest + 1), kUntilRest);
  transport_->terms = {CreditTerms::kAlwaysAsk};
  EXPECT_EQ(carry(2 * kUntilRest), 2 * kUntilRest);
}

TEST_F(ShortPath, IsEarnedByBytesDeliveredAndNotByABurst) {
  for (uint32_t i = 0; i < kMaxSlicesPerLane; ++i) send(kMaxSliceBytes);
  static_assert(kMaxSlicesPerLane * kMaxSliceBytes >= Params::kRestAfterBytes);
  EXPECT_FALSE(load_.rests());
}

TEST_F(ShortPath, IsNotTakenOnACongestedRail) {
  load_.congested = true;
  EXPECT_EQ(carry(2 * kUntilRest), 2 * kUntilRest);
}

TEST_F(ShortPath, IsNotTakenAfterALongQueue) {
  transport_->stalled = bit(0) | bit(1);
  Request& late = send();
  for (int poll = 0; poll < 4 * Params::kPollsPerLook; ++poll, now_ += Params::kNearRtt) comm_->test(late, nullptr);
  transport_->stalled = 0;
  ASSERT_TRUE(comm_->test(late, nullptr));
  EXPECT_EQ(carry(2 * kUntilRest), 2 * kUntilRest);
}

TEST_F(ShortPath, SharesALaneAndItsCompletionsWithMeasuredMessages) {
  carry(kUntilRest);
  const double before = load_.work(now_).bytes;
  std::vector<Request*> requests{&send(), &send(), &send(64)};
  load_.endRest();
  requests.insert(requests.end(), {&send(), &send()});
  for (Request* request : requests) EXPECT_TRUE(comm_->test(*request, nullptr));
  EXPECT_EQ(load_.work(now_).bytes - before, 2 * Params::kChunkBytes);
  EXPECT_EQ(load_.busyConnections(), 0U);
}

TEST_F(LoneSender, ReplacesASlowLaneOnlyOnceItHoldsNoSlice) {
  load_.congested = true;
  transport_->mostInPoll = 1;
  for (int round = 0; round < 200 && connection_->askedFor.empty(); ++round) {
    std::vector<Request*> requests(40);
    for (Request*& request : requests) request = &send(kMaxSliceBytes);
    for (int poll = 0; !requests.empty(); ++poll, now_ += std::chrono::microseconds(10)) {
      transport_->stalled = poll % 10 != 9 ? bit(1) : 0;
      if (comm_->test(*requests.back(), nullptr)) requests.pop_back();
      ASSERT_TRUE(connection_->askedFor.empty() || transport_->out[1] == 0);
    }
  }
  ASSERT_EQ(connection_->askedFor.size(), 1U);
  EXPECT_EQ(connection_->askedFor.front().lane, 1U);
}

}  // namespace
}  // namespace braid::test
