// One end of a TCP connection, whose peer is played by hand.
#pragma once

#include <poll.h>

#include <thread>

#include "expect_error.h"
#include "lone_process.h"
#include "net/transport/tcp/transport.h"

namespace braid::test {

class TcpPeer : public ::testing::Test {
 protected:
  // Our end of a new stream; `theirs` becomes the other.
  static tcp::Socket openStream(tcp::Socket& theirs, const tcp::SocketOptions& theirOptions = {}) {
    const auto listener = tcp::Socket::listen({"lo", Address::parse("127.0.0.1")}, {});
    theirs = tcp::Socket::connect({}, listener.localAddress(), theirOptions);
    pollfd waiting{listener.fd(), POLLIN, 0};
    ::poll(&waiting, 1, 5000);
    return listener.accept().value();
  }

  // Unless `eagerLimit` is kMaxEagerBytes, `buffer_` goes as a slice.
  template <typename CommType>
  std::unique_ptr<CommType> start(tcp::WorkerPool* pool = nullptr, uint32_t eagerLimit = kMaxEagerBytes - 1) {
    connection_ = process_.connect({{route_}});
    connection_->makeTransport = [=, this](uint32_t route, const PostedBuffers* posted) {
      EventQueue& events = connection_->events;
      tcp::WorkerPool& workers = pool != nullptr ? *pool : pool_;
      auto transport = std::make_unique<tcp::TcpTransport>(
          route, std::make_shared<tcp::ControlChannel>(eagerLimit, posted, events, workers), posted, events, workers,
          options_);
      transport_ = transport.get();
      return transport;
    };
    addLane(0, openStream(lane_));
    addLane(kControlLane, openStream(control_));
    if (std::is_same_v<CommType, RecvComm>) write(control_, tcp::StreamStart{});
    auto comm = process_.start<CommType>(connection_);
    if (std::is_same_v<CommType, SendComm>) {
      pollfd waiting{lane_.fd(), POLLIN, 0};
      ::poll(&waiting, 1, 5000);
      tcp::SliceFrame opened{};
      lane_.receive(std::as_writable_bytes(std::span(&opened, 1)));
      EXPECT_EQ(ControlMessage::decode(opened.buffer).kind, ControlMessage::kOpened);
    }
    return comm;
  }

  void addLane(uint32_t lane, tcp::Socket socket) {
    connection_->addLane(0, lane, std::make_unique<tcp::TcpLane>(std::move(socket)));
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
    const auto receiver = start<RecvComm>();
    const ReceiveBuffer posted{buffer_.data(), 64, 7, &memory_};
    Request* request = receiver->receive({&posted, 1});
    misbehave();
    std::string failure = failureOf([&] { return receiver->test(*request, nullptr); });
    EXPECT_EQ(std::count(buffer_.begin() + 64, buffer_.end(), std::byte{0}), buffer_.size() - 64);
    return failure;
  }

  template <typename Misbehave>
  std::string sendTo(Misbehave misbehave) {
    const auto sender = start<SendComm>();
    misbehave();
    Request* request = nullptr;
    return failureOf([&] {
      if (request == nullptr) request = sender->send(buffer_, 7, &memory_);
      return request != nullptr && sender->test(*request, nullptr);
    });
  }

  tcp::SocketOptions options_;
  SteadyClock clock_;
  RailLoad load_{LinkModel::lossy(0)};
  LoneProcess process_{clock_, /*failover=*/false};
  tcp::WorkerPool pool_{0, clock_, process_.log};
  SharedRoute* const route_ = process_.addRoute(load_, 1e9);
  std::shared_ptr<HandMadeConnection> connection_;
  Transport* transport_ = nullptr;
  Memory memory_;
  std::vector<std::byte> buffer_ = std::vector<std::byte>(kMaxEagerBytes + 1);
  tcp::Socket lane_;
  tcp::Socket control_;
};

}  // namespace braid::test
