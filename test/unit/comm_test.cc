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

}  // namespace
}  // namespace braid::test
