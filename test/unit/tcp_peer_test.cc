// A sender and a receiver on real TCP lanes, each facing a peer that breaks the protocol.
#include "tcp_peer.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

namespace braid::test {
namespace {

std::string controlWith(const char* setting, std::initializer_list<PathKind> history = {}) {
  const auto options = tcp::SocketOptions::choose({.tcpCongestion = setting}, {});
  const auto socket = tcp::Socket::listen({"lo", Address::parse("127.0.0.1")}, options);
  for (const PathKind path : history) options.adaptTo(path, socket.descriptor());
  std::array<char, 17> name{};
  socklen_t size = name.size() - 1;
  ::getsockopt(socket.fd(), IPPROTO_TCP, TCP_CONGESTION, name.data(), &size);
  return name.data();
}

TEST(TcpOptions, GiveStreamsTheChosenCongestionControl) {
  EXPECT_EQ(controlWith("Reno", {PathKind::kFar}), "reno");
  EXPECT_EQ(controlWith("system", {PathKind::kLossy}), controlWith("system"));
  EXPECT_THAT(errorOf([&] { controlWith("fastest"); }), AllOf(HasSubstr("BRAID_TCP_CONGESTION"), HasSubstr("reno")));
}

TEST(TcpOptions, KeepBbrOnlyOnAFarPath) {
  if (controlWith("system") != "bbr") GTEST_SKIP() << "the system's congestion control is not BBR";
  const auto trial = tcp::Socket::listen({"lo", Address::parse("127.0.0.1")}, {});
  if (::setsockopt(trial.fd(), IPPROTO_TCP, TCP_CONGESTION, "bbr", 3) != 0)
    GTEST_SKIP() << "BBR cannot be chosen by name here, as under QEMU's emulation of a process";
  EXPECT_NE(controlWith("auto"), "bbr");
  EXPECT_NE(controlWith("auto", {PathKind::kLossy}), "bbr");
  EXPECT_EQ(controlWith("auto", {PathKind::kFar}), "bbr");
  EXPECT_NE(controlWith("auto", {PathKind::kFar, PathKind::kNear}), "bbr");
}

TEST_F(TcpPeer, AProperSliceIsTaken) {
  EXPECT_EQ(receiveFrom([&] { write(lane_, tcp::SliceFrame{0, 0, 64, 1}, 64); }), "(no error)");
  EXPECT_EQ(buffer_[63], std::byte{1});
}

TEST_F(TcpPeer, SlicesOutsideAPostedBufferAreRefused) {
  const auto slice = [&](tcp::SliceFrame frame) { return receiveFrom([&] { write(lane_, frame, 65); }); };
  EXPECT_THAT(slice({0, 0, 65, 1}), HasSubstr("65 bytes at offset 0 for a buffer of 64"));
  EXPECT_THAT(slice({0, UINT32_MAX, 2, 1}), HasSubstr("for a buffer of 64"));
  EXPECT_THAT(slice({1, 0, 1, 1}), HasSubstr("buffer 1, which is not posted"));
  EXPECT_THAT(slice({kMaxMessages, 0, 1, 1}), HasSubstr("not posted"));
}

TEST_F(TcpPeer, SlicesThatDoNotAddUpAreRefused) {
  const auto twice = [&](tcp::SliceFrame frame) {
    return receiveFrom([&] {
      write(lane_, frame, frame.length);
      write(lane_, frame, frame.length);
    });
  };
  EXPECT_THAT(twice({0, 0, 40, 0}), HasSubstr("don't fit"));
  EXPECT_THAT(twice({0, 8, 1, 1}), HasSubstr("don't fit"));
}

TEST_F(TcpPeer, AStreamThatEndsInsideASliceIsAnError) {
  const auto leave = [&] {
    write(lane_, tcp::SliceFrame{0, 0, 64, 1}, 10);
    lane_ = {};
  };
  EXPECT_THAT(receiveFrom(leave), HasSubstr("connection from peer: route here to there failed: the peer closed"));
}

TEST_F(TcpPeer, ASendCompletesThoughAWriteFindsTheReceiverGoneBeforeItsAcknowledgementIsRead) {
  const auto sender = start<SendComm>();
  write(control_, tcp::CtsFrame{tcp::CtsFrame::kCts, {}, 0, 40'000, 7});
  Request* request = nullptr;
  ASSERT_EQ(failureOf([&] { return (request = sender->send(buffer_, 7, &memory_)) != nullptr; }), "(no error)");
  ASSERT_FALSE(sender->test(*request, nullptr));

  write(lane_, tcp::AckByte::kSliceInPlace);
  control_ = {};
  lane_ = {};  // with the slice unread, so this resets it
  transport_->sendControl({ControlMessage::kPing});

  bool done = false;
  EXPECT_EQ(failureOf([&] { return done = sender->test(*request, nullptr); }), "(no error)");
  EXPECT_TRUE(done);
}

TEST_F(TcpPeer, AResetIsNoLoss) {
  const tcp::Socket ours = openStream(lane_);
  tcp::LossDetector losses;
  lane_ = {};
  ours.send(buffer_);
  pollfd reset{ours.fd(), 0, 0};
  ASSERT_EQ(::poll(&reset, 1, 5000), 1);
  EXPECT_FALSE(losses.sawLoss(ours.descriptor()));
}

TEST_F(TcpPeer, BadEagerMessagesAreRefused) {
  const auto eager = [&](tcp::EagerFrame frame, uint32_t count = 1) {
    return receiveFrom([&] {
      for (uint32_t i = 0; i < count; ++i) write(control_, frame, std::min(frame.length, 65U));
    });
  };
  EXPECT_THAT(eager({7, 0, kMaxLargeEagerBytes + 1}), HasSubstr("eager message of 1048577 bytes"));
  EXPECT_THAT(eager({7, 0, 65}), HasSubstr("met a buffer of 64"));
  EXPECT_THAT(eager({7, 2, 1}), HasSubstr("not posted"));
  EXPECT_THAT(eager({8, 0, 1}, kEagerWindowMessages + 1), HasSubstr("more eager messages than it may"));
}

TEST_F(TcpPeer, BadCtsFramesAreRefused) {
  const auto cts = [&](tcp::CtsFrame frame, uint32_t count = 1) {
    return sendTo([&] {
      for (uint32_t i = 0; i < count; ++i, ++frame.number) write(control_, frame);
    });
  };
  EXPECT_THAT(cts({9}), HasSubstr("malformed CTS"));
  EXPECT_THAT(cts({tcp::CtsFrame::kEagerPlaced, {}, 1}), HasSubstr("eager messages that were not sent"));
  EXPECT_THAT(cts({tcp::CtsFrame::kCts, {}, 0, UINT32_MAX, 7}), HasSubstr("a CTS for a buffer of"));
  EXPECT_THAT(cts({tcp::CtsFrame::kCts, {}, 0, 1, 8}, kMaxMessages + 1), HasSubstr("too many buffers"));
}

TEST_F(TcpPeer, BadControlMessagesAreRefused) {
  const auto control = [&](ControlMessage sent) {
    return receiveFrom(
        [&] { write(lane_, tcp::SliceFrame{.buffer = sent.encode(), .kind = tcp::SliceFrame::kControl}); });
  };
  EXPECT_THAT(control({ControlMessage::kQuiesce, 1}), HasSubstr("a route that is not there"));
  EXPECT_THAT(control({ControlMessage::kReport}), HasSubstr("a control message of kind 2"));
}

TEST_F(TcpPeer, AGrantThatWasNotAskedForIsRefused) {
  const auto grant = [&] {
    write(control_, tcp::CtsFrame{tcp::CtsFrame::kCts, {}, 0, 40'000, 7});
    write(lane_, uint8_t{1});
  };
  EXPECT_THAT(sendTo(grant), HasSubstr("granted credit that was not asked for"));
}

TEST_F(TcpPeer, CreditIsRefusedWhereGroupsAreOff) {
  const auto slice = [&](tcp::SliceFrame frame) { return receiveFrom([&] { write(lane_, frame, frame.length); }); };
  EXPECT_THAT(slice({.kind = tcp::SliceFrame::kNoSlice, .asks = 1}), HasSubstr("the peer uses credit"));
  EXPECT_THAT(slice({0, 0, 64, 1, tcp::SliceFrame::kScheduled}), HasSubstr("the peer uses credit"));
}

TEST_F(TcpPeer, AnAcknowledgementOfNothingIsRefused) {
  const auto overAcknowledge = [&] {
    write(control_, tcp::CtsFrame{tcp::CtsFrame::kCts, {}, 0, 40'000, 7});
    write(lane_, uint16_t{0});
  };
  EXPECT_THAT(sendTo(overAcknowledge), HasSubstr("acknowledged a slice that was not sent"));
}

}  // namespace
}  // namespace braid::test
