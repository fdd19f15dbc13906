// The plugin's verbs objects by themselves, against what a real NIC or kernel may do.
#include <gtest/gtest.h>
#include <poll.h>
#include <simnetwork.h>
#include <sys/mman.h>

#include <functional>

#include "common/descriptor.h"
#include "net/transport/verbs/queue_pair.h"

namespace braid::verbs {
namespace {

using namespace std::chrono_literals;

// A millisecond passes with each reading.
struct TickingClock final : Clock {
  Time now() const override {
    elapsed += 1ms;
    if (onTick) onTick();
    return Time(elapsed);
  }

  mutable Duration elapsed{};
  std::function<void()> onTick;
};

class OneNic : public testing::Test {
 protected:
  void open(const char* variable, const char* value) {
    setenv(variable, value, /*overwrite=*/1);
    network_ = sim::Network::make({});
    unsetenv(variable);
    counters_ = network_->startProcess(std::array{sim::NicId{}});
    port_ = findPorts(Library::load(SIMVERBS_LIBRARY), {}, nccl_, log_).at(0);
  }

  Nic& nic() const { return *port_.nic; }

  std::unique_ptr<QueuePair> loopback() const {
    auto lane = std::make_unique<QueuePair>(port_, QueuePair::Config{64, 0, IBV_ACCESS_REMOTE_WRITE}, nccl_);
    const Gid& gid = port_.gids.back();
    const PortAddress self{.gid = gid.address, .gidIndex = static_cast<uint8_t>(gid.index)};
    lane->connect({self, self}, lane->info(), Time::max());
    return lane;
  }

  // They arrive and are acknowledged, and nobody polls.
  void deliver(QueuePair& lane, int immediates) const {
    for (int i = 0; i < immediates; ++i) {
      ibv_send_wr write{.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .send_flags = IBV_SEND_SIGNALED};
      ibv_send_wr* refused = nullptr;
      ASSERT_EQ(ibv_post_send(lane.get(), &write, &refused), 0);
    }
    network_->advanceTo(network_->clock() + 1ms);
  }

  static int stopAndCountArrivals(QueuePair& lane) {
    lane.stop();
    WorkCompletions taken;
    lane.completions->collect(lane.member.own, taken);
    return std::ranges::count(taken, WorkCompletion::kImmediate, &WorkCompletion::kind);
  }

  Duration waitInVain(const TickingClock& clock = {}) const {
    nic().awaitLastWqe(std::atomic(false), clock);
    return clock.elapsed;
  }

  const NcclSettings nccl_{};
  Log log_{[](Severity /*severity*/, const std::string& /*line*/) {}};
  std::unique_ptr<sim::Network> network_;
  std::span<const sim::Counters> counters_;
  Port port_;
};

TEST_F(OneNic, AStoppedLaneCountsAllThatItAcknowledgedAndItsReceivesAreReplaced) {
  open("SIMVERBS_LAST_WQE", "1");
  const auto lane = loopback();
  const uint64_t posted = counters_[0].recvRequests;
  deliver(*lane, 32);
  EXPECT_EQ(stopAndCountArrivals(*lane), 32);
  EXPECT_EQ(counters_[0].recvRequests - posted, 32U);
}

TEST_F(OneNic, ThatFreesFlushedReceivesInSilenceDoesNotRunOutOfThem) {
  open("SIMVERBS_SILENT_FLUSH", "1");
  const auto lane = loopback();
  for (int outage = 0; outage < 5000; ++outage) loopback()->stop();
  deliver(*lane, 32);
  EXPECT_EQ(stopAndCountArrivals(*lane), 32);
}

TEST_F(OneNic, ALaneThatIsOnlyDestroyedWaitsForNoEventAndItsReceivesAreReplaced) {
  open("SIMVERBS_BOND", "1");  // which makes it an mlx5
  const auto staying = loopback();
  const uint64_t posted = counters_[0].recvRequests;
  auto lane = loopback();
  deliver(*lane, 5);
  const uint64_t modifications = counters_[0].qpModifications;
  lane.reset();
  EXPECT_EQ(counters_[0].recvRequests - posted, 5U);
  EXPECT_EQ(counters_[0].qpModifications, modifications);
}

TEST_F(OneNic, ThatNeverRaisesTheLastWqeEventIsWaitedForOnlyOnce) {
  open("SIMVERBS_LAST_WQE", "0");
  const auto lane = loopback();
  deliver(*lane, 1);
  EXPECT_EQ(stopAndCountArrivals(*lane), 1);
  EXPECT_EQ(waitInVain(), 0ms);
}

TEST_F(OneNic, ALateLastWqeEventDoesNotEndTheWaitForAnother) {
  open("SIMVERBS_LAST_WQE", "1");
  TickingClock clock;
  clock.onTick = [&] {
    if (clock.elapsed != Nic::kLastWqePatience / 5) return;
    EXPECT_GE(waitInVain(), Nic::kLastWqePatience);  // another thread gives up in the middle of this wait
  };
  EXPECT_GE(waitInVain(clock), Nic::kLastWqePatience);
}

TEST_F(OneNic, APortEventThatAStoppingLaneHasReadStillWakesTheWatcher) {
  open("SIMVERBS_LAST_WQE", "1");
  const auto lane = loopback();
  network_->setLink({}, /*up=*/false);
  lane->stop();

  const auto isReadable = [](int descriptor) {
    pollfd state{descriptor, POLLIN, 0};
    return ::poll(&state, 1, 0) > 0;
  };
  EXPECT_TRUE(std::ranges::any_of(nic().eventDescriptors(), isReadable));
  bool concernsPorts = false;
  EXPECT_TRUE(nic().takeEvents(log_, concernsPorts));
  EXPECT_TRUE(concernsPorts);
  EXPECT_TRUE(std::ranges::none_of(nic().eventDescriptors(), isReadable));
}

// NCCL's own transport takes the offset for that of the data's page. Another caller may give the data's.
TEST_F(OneNic, ADmaBufIsRegisteredFromThePageOfItsData) {
  open("SIMVERBS_DMABUF", "1");
  const size_t page = pageBytes();
  const Descriptor file(memfd_create("gpu", 0));
  ASSERT_EQ(ftruncate(file.get(), static_cast<off_t>(3 * page)), 0);
  auto* const data = reinterpret_cast<std::byte*>(100 * page + 256);
  for (const size_t offset : {size_t{0}, size_t{256}, 2 * page, 2 * page + 256}) {
    const auto region = nic().registerPayload({data, 64, true, file.get(), offset});
    EXPECT_EQ(reinterpret_cast<uintptr_t>(region->addr), offset < page ? 0 : 2 * page) << offset;
  }
}

}  // namespace
}  // namespace braid::verbs
