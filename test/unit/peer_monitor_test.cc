#include <gtest/gtest.h>
#include <sys/socket.h>

#include "lone_process.h"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

class Peer : public testing::Test {
 protected:
  Peer() {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    connection_->keepalive = Descriptor(ends[0]);
    theirEnd_ = Descriptor(ends[1]);
    connection_->makeTransport = [](uint32_t route, const PostedBuffers* /*posted*/) {
      return std::make_unique<IdleTransport>(route, Transport::Traits{});
    };
    monitor_.emplace(routes_.emplace(*connection_, nullptr), *connection_);
  }

  // Returns whether the peer is then taken to have left.
  bool probeFinds(Liveness liveness) {
    monitor_->onProbe(liveness, now_ += 1s);
    return monitor_->checkClosed(now_);
  }

  const SteadyClock clock_;
  LoneProcess process_{clock_, /*failover=*/true};
  RailLoad load_{LinkModel::lossless(0)};
  const std::shared_ptr<HandMadeConnection> connection_ = process_.connect({{.shared = process_.addRoute(load_, 1e9)}});
  Descriptor theirEnd_;
  std::optional<RouteTable> routes_;
  std::optional<PeerMonitor> monitor_;
  Time now_{1h};
};

TEST_F(Peer, HasNotLeftForARefusalWhileItsStreamIsAcknowledged) {
  for (int probe = 0; probe < 3; ++probe) {
    EXPECT_FALSE(probeFinds(Liveness::kRefused));
    char byte = 0;
    ASSERT_EQ(recv(theirEnd_.get(), &byte, 1, MSG_DONTWAIT), 1);
  }
  probeFinds(Liveness::kRefused);
  EXPECT_TRUE(probeFinds(Liveness::kRefused));
}

TEST_F(Peer, IsAskedAboutAResetOnlyUntilItAnswers) {
  theirEnd_ = {};
  EXPECT_FALSE(monitor_->checkClosed(now_));
  EXPECT_TRUE(monitor_->takeTurnToProbe(now_, /*reason=*/false));
  EXPECT_FALSE(probeFinds(Liveness::kAlive));
  EXPECT_FALSE(monitor_->takeTurnToProbe(now_, /*reason=*/false));
}

}  // namespace
}  // namespace braid::test
