// When messages are eager, when their sends are complete, and which frames they save.
#include <numeric>

#include "net/transport/tcp/eager_window.h"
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
    size_t at = 0;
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

TEST_F(TcpEager, AReceiverHoldsItsCtsWhileEagerMessagesAreExpected) {
  const auto receiver = start<RecvComm>();
  const ReceiveBuffer large{buffer_.data(), buffer_.size(), 7, &memory_};
  Request* request = receiver->receive({&large, 1});
  EXPECT_FALSE(receiver->test(*request, nullptr));
  EXPECT_EQ(ctsFramesSent(), 1U);

  write(control_, EagerFrame{7, 0, 8, 0, EagerFrame::kMessageOfMany}, 8);
  ASSERT_EQ(failureOf([&] { return receiver->test(*request, nullptr); }), "(no error)");
  request = receiver->receive({&large, 1});
  EXPECT_FALSE(receiver->test(*request, nullptr));
  EXPECT_EQ(ctsFramesSent(), 0U);

  write(control_, EagerFrame{.kind = EagerFrame::kSlicesFollow});
  size_t reports = 0;
  failureOf([&] { return receiver->test(*request, nullptr) || (reports = ctsFramesSent()) != 0; });
  EXPECT_EQ(reports, 2U);  // the CTS, and the count of those placed
}

TEST_F(TcpEager, LargeMessagesAreEagerAlsoWithWorkers) {
  tcp::WorkerPool withWorker(1);
  const auto sender = start<SendComm>(&withWorker);
  EXPECT_EQ(send(*sender, kMaxLargeEagerBytes + 1), nullptr);
  EXPECT_NE(send(*sender, kMaxLargeEagerBytes), nullptr);
}

// Such a send would be lost if its process exited, and the peer's next CTS reset the stream.
TEST_F(TcpEager, ASendBeyondThePeersWindowIsNotCompleteUntilThePeerReads) {
  const auto sender = start<SendComm>();
  tcp::setOption(control_.descriptor(), SOL_SOCKET, SO_RCVBUF, 32 << 10);
  Request* request = nullptr;
  do {
    request = send(*sender, kMaxEagerBytes);
    ASSERT_NE(request, nullptr) << "the whole eager window counted as delivered";
  } while (sender->test(*request, nullptr));
  EXPECT_EQ(send(*sender, kMaxLargeEagerBytes), nullptr);

  bool done = false;
  failureOf([&] {
    drainControl();
    return done = sender->test(*request, nullptr);
  });
  EXPECT_TRUE(done);
}

TEST(EagerWindow, RepeatsWhatIsUnconfirmedAcrossTheEndOfItsRing) {
  tcp::EagerWindow window;
  std::vector<uint8_t> source(30'011 + 40);
  std::iota(source.begin(), source.end(), 0);
  std::vector<std::vector<std::byte>> streams;
  for (uint32_t number = 0; number < 40; ++number) {
    const EagerMessage message{7, number, std::as_bytes(std::span(source).subspan(number, 30'011))};
    ASSERT_TRUE(window.hasRoomFor(message));
    const EagerFrame frame = window.frameFor(message);
    window.keep(message);
    auto& stream = streams.emplace_back(tcp::bytesOf(frame).begin(), tcp::bytesOf(frame).end());
    stream.insert(stream.end(), message.payload.begin(), message.payload.end());
    if (number == 0) continue;

    window.onPlaced(number - 1);
    std::vector<std::byte> repeated;
    window.forEachPart([&](auto part) { repeated.insert(repeated.end(), part.begin(), part.end()); });
    std::vector<std::byte> expected = streams[number - 1];
    expected.insert(expected.end(), streams[number].begin(), streams[number].end());
    ASSERT_TRUE(repeated == expected) << number;
  }
}

}  // namespace
}  // namespace braid::test
