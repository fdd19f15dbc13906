// When messages are eager, when their sends are complete, and which frames they save.
#include "tcp_peer.h"

namespace braid::test {
namespace {

using tcp::CtsFrame;
using tcp::EagerFrame;

class TcpEager : public TcpPeer {
 protected:
  // Loopback delivers within the sender's call, as a rule.
  std::vector<std::byte> drainControl() const {
    std::vector<std::byte> all;
    std::array<std::byte, 1 << 16> part;
    for (pollfd more{control_.fd(), POLLIN, 0}; ::poll(&more, 1, 50) > 0;) {
      all.insert(all.end(), part.begin(), part.begin() + control_.receive(part));
    }
    return all;
  }

  std::vector<uint32_t> kindsOfFramesSent() const {
    const std::vector<std::byte> bytes = drainControl();
    std::vector<uint32_t> kinds;
    size_t at = sizeof(tcp::StreamStart);
    for (EagerFrame frame{}; tcp::peek(std::span(bytes).subspan(at), frame); at += sizeof frame + frame.length) {
      kinds.push_back(frame.kind);
    }
    return kinds;
  }

  size_t ctsFramesSent() const { return drainControl().size() / sizeof(CtsFrame); }

  Request* send(SendComm& sender, size_t bytes) { return sender.send(std::span(buffer_).first(bytes), 7, &memory_); }
};

TEST_F(TcpEager, ASenderLetsCtsWaitAfterAStreakAndRequestsItOnce) {
  const auto sender = start<SendComm>();
  for (int i = 0; i < 5; ++i) ASSERT_NE(send(*sender, 8), nullptr);
  for (int i = 0; i < 2; ++i) ASSERT_EQ(send(*sender, buffer_.size()), nullptr);
  ASSERT_NE(send(*sender, 8), nullptr);
  EXPECT_THAT(kindsOfFramesSent(),
              ElementsAre(EagerFrame::kMessage, EagerFrame::kMessage, EagerFrame::kMessage, EagerFrame::kMessageOfMany,
                          EagerFrame::kMessageOfMany, EagerFrame::kSlicesFollow, EagerFrame::kMessage));
}

// The frames that a new socket repeats still tell the receiver to hold its CTS messages.
TEST_F(TcpEager, ItAlsoRequestsItOnANewSocket) {
  const auto sender = start<SendComm>();
  for (int i = 0; i < 4; ++i) ASSERT_NE(send(*sender, 8), nullptr);
  addLane(kControlLane, openStream(control_));
  ASSERT_EQ(send(*sender, buffer_.size()), nullptr);
  // It follows those that the old socket had not seen acknowledged.
  const std::vector<uint32_t> kinds = kindsOfFramesSent();
  ASSERT_EQ(std::ranges::count(kinds, EagerFrame::kSlicesFollow), 1);
  EXPECT_EQ(kinds.back(), EagerFrame::kSlicesFollow);
}

TEST_F(TcpEager, AReceiverHoldsItsCtsWhileEagerMessagesAreExpected) {
  const auto receiver = start<RecvComm>();
  const ReceiveBuffer large{buffer_.data(), buffer_.size(), 7, &memory_};
  Request* request = receiver->receive({&large, 1});
  EXPECT_FALSE(receiver->test(*request, nullptr));
  EXPECT_EQ(ctsFramesSent(), 1U);

  write(control_, EagerFrame{7, 0, 8, EagerFrame::kMessageOfMany}, 8);
  ASSERT_EQ(failureOf([&] { return receiver->test(*request, nullptr); }), "(no error)");
  request = receiver->receive({&large, 1});
  EXPECT_FALSE(receiver->test(*request, nullptr));
  EXPECT_EQ(ctsFramesSent(), 0U);

  write(control_, EagerFrame{.kind = EagerFrame::kSlicesFollow});
  size_t reports = 0;
  failureOf([&] { return receiver->test(*request, nullptr) || (reports = ctsFramesSent()) != 0; });
  EXPECT_EQ(reports, 2U);  // the CTS, and the count of those placed
}

TEST_F(TcpEager, OnlyTheSmallerOfTheLargeMessagesAreEagerBesideWorkers) {
  tcp::WorkerPool withWorker(1, clock_, process_.log);
  buffer_.resize(128 << 10);
  const auto sender = start<SendComm>(&withWorker, kMaxEagerBytes);
  EXPECT_EQ(send(*sender, 64 << 10), nullptr);
  EXPECT_NE(send(*sender, 32 << 10), nullptr);
}

TEST_F(TcpEager, BesideOtherRoutesLargeMessagesAreEagerOnlyToRelieveABusyThread) {
  struct : Clock {
    Time now() const override { return time; }
    Duration runningTime() const override { return time.time_since_epoch(); }
    Time time{};
  } clock;
  tcp::WorkerPool alone(0, clock, process_.log);
  EventQueue events;
  tcp::ControlChannel channel(kMaxEagerBytes, nullptr, events, alone);
  Completions completions;
  channel.attach({.lane = kControlLane}, openStream(control_), completions);
  channel.openRoutes = bit(0) | bit(1);
  const auto offer = [&](bool routesAreAlike) { return channel.sendEager({7, 0, buffer_, true, routesAreAlike}); };

  const auto work = [&](std::chrono::milliseconds ofEachSecond) {
    alone.onSending(true);
    for (int sample = 0; sample < 16; ++sample) {
      clock.time += std::chrono::seconds(1);
      alone.onWork(clock.time - ofEachSecond);
    }
    alone.onSending(false);
  };

  work(std::chrono::milliseconds(500));
  EXPECT_FALSE(offer(/*routesAreAlike=*/true));
  work(std::chrono::milliseconds(700));
  EXPECT_FALSE(offer(/*routesAreAlike=*/false));
  for (uint32_t message = 0; message < kEagerWindowMessages; ++message) EXPECT_TRUE(offer(/*routesAreAlike=*/true));
}

TEST_F(TcpEager, ALargeSendEndsWithNoWordFromThePeersProcess) {
  buffer_.resize(512 << 10);
  const auto sender = start<SendComm>(nullptr, kMaxEagerBytes);
  Request* const request = send(*sender, buffer_.size());
  ASSERT_NE(request, nullptr);
  size_t received = 0;
  bool done = false;
  failureOf([&] {
    received += drainControl().size();
    return done = sender->test(*request, nullptr);
  });
  EXPECT_TRUE(done);
  EXPECT_EQ(received + drainControl().size(), sizeof(tcp::StreamStart) + sizeof(EagerFrame) + buffer_.size());
}

TEST_F(TcpEager, LargeMessagesWaitForTheirCtsWhereTheReceiverGivesCreditOrTagsAreMixed) {
  {
    const auto sender = start<SendComm>(nullptr, kMaxEagerBytes);
    ASSERT_NE(sender->send({}, 8, nullptr), nullptr);
    EXPECT_EQ(send(*sender, buffer_.size()), nullptr);
  }
  load_.link.loss->onReport(1, clock_.now());
  EXPECT_EQ(send(*start<SendComm>(nullptr, kMaxEagerBytes), buffer_.size()), nullptr);
}

// Such a send would be lost if its process exited, and the peer's next CTS reset the stream.
TEST_F(TcpEager, ASendBeyondThePeersWindowIsNotCompleteUntilThePeerReads) {
  const auto sender = start<SendComm>(nullptr, kMaxEagerBytes);
  addLane(kControlLane, openStream(control_, {.receiveBuffer = 8 << 10}));
  Request* const request = send(*sender, kMaxEagerBytes);
  ASSERT_NE(request, nullptr);
  ASSERT_FALSE(sender->test(*request, nullptr));

  bool done = false;
  failureOf([&] {
    drainControl();
    return done = sender->test(*request, nullptr);
  });
  EXPECT_TRUE(done);
}

}  // namespace
}  // namespace braid::test
