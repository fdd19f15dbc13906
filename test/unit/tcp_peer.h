// One end of a TCP connection, whose peer is played by hand.
#pragma once

#include <poll.h>

#include <thread>

#include "expect_error.h"
#include "lone_engine.h"
#include "net/receiver.h"
#include "net/sender.h"
#include "tcp/frames.h"
#include "tcp/lanes.h"

namespace braid::test {

class TcpPeer : public ::testing::Test {
 protected:
  // Our end of a new stream; `theirs` becomes the other.
  static tcp::Socket openStream(tcp::Socket& theirs) {
    const auto listener = tcp::Socket::listen({"lo", Address::parse("127.0.0.1")}, {});
    theirs = tcp::Socket::connect({}, listener.localAddress(), {});
    pollfd waiting{listener.fd(), POLLIN, 0};
    ::poll(&waiting, 1, 5000);
    return listener.accept().value();
  }

  template <typename LanesType, typename Make>
  Established<LanesType> establish(Make make) {
    auto link = engine_.establish<LanesType>({}, {{&bytes_, &meter_, &engine_.health}});
    tcp::FirstStreams first{openStream(express_)};
    first.routes.emplace_back().push_back(openStream(lane_));
    link.main = {make(std::move(first), std::make_shared<Nursery<tcp::Socket>>(link.mailbox), pool_),
                 tcp::traits(kMaxEagerBytes)};
    link.expressRoute = 0;
    link.eagerBytes = &bytes_;
    return link;
  }

  template <typename Frame>
  static void write(const tcp::Socket& socket, const Frame& frame, size_t payload = 0) {
    socket.send(std::as_bytes(std::span(&frame, 1)));
    socket.send(std::vector<std::byte>(payload, std::byte{1}));
  }

  template <typename Poll>
  static std::string failureOf(Poll poll) {
    return errorOf([&] {
      for (int round = 0; round < 5000 && !poll(); ++round) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
  }

  // Posts the first 64 bytes of the buffer, and checks that nothing lands beyond them.
  template <typename Misbehave>
  std::string receiveFrom(Misbehave misbehave) {
    Receiver receiver(establish<ReceiveLanes>(tcp::makeReceiveLanes), engine_.surroundings);
    const ReceiveBuffer posted{buffer_.data(), 64, 7, &memory_};
    Request* request = receiver.receive({&posted, 1});
    misbehave();
    std::string failure = failureOf([&] { return receiver.test(*request, nullptr); });
    EXPECT_EQ(std::count(buffer_.begin() + 64, buffer_.end(), std::byte{0}), buffer_.size() - 64);
    return failure;
  }

  template <typename Misbehave>
  std::string sendTo(Misbehave misbehave) {
    Sender sender(establish<SendLanes>(tcp::makeSendLanes), engine_.surroundings);
    misbehave();
    Request* request = nullptr;
    return failureOf([&] {
      if (request == nullptr) request = sender.send(buffer_, 7, &memory_);
      return request != nullptr && sender.test(*request, nullptr);
    });
  }

  tcp::WorkerPool pool_{0};
  SteadyClock clock_;
  LoneEngine engine_{clock_, {.failover = false}};
  RailBytes bytes_;
  Caution caution_;
  RailLoad load_{{.caution = &caution_}};
  Meter meter_{1e9, load_};
  Memory memory_;
  std::vector<std::byte> buffer_ = std::vector<std::byte>(kMaxLargeEagerBytes + 1);
  tcp::Socket lane_;
  tcp::Socket express_;
};

}  // namespace braid::test
