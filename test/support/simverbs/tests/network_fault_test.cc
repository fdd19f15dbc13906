// Faults in virtual time, and how queue pairs get over them.
#include <simnetwork.h>

#include <random>

#include "faults.h"

namespace braid::sim {
namespace {

constexpr NicId kSender{0};
constexpr NicId kReceiver{1};
constexpr Options kRoce{.gidIndex = 3, .timeout = 20, .retries = 7};
constexpr Nanoseconds kTimeout{4096LL << kRoce.timeout};

class NetworkFaults : public testing::Test {
 protected:
  Port open(NicId nic) {
    network->startProcess(std::array{nic});
    return Port();
  }
  void wait(Nanoseconds time = 1ms) { network->advanceTo(network->clock() + time); }
  Statuses sent() { return takeStatuses(link.pair.a); }
  Statuses received() { return takeStatuses(link.pair.b); }

  std::unique_ptr<Network> network = Network::make({.maxCompletions = 256});
  Port from = open(kSender);
  Port to = open(kReceiver);
  Transfer link{from, to, kRoce, kRoce};
};

TEST_F(NetworkFaults, APulledCableTellsEveryProcessAndLosesUntilTheTimeout) {
  const Port neighbour = open(kReceiver);
  network->setLink(kReceiver, false);
  EXPECT_EQ(takeEvents(to), Events{IBV_EVENT_PORT_ERR});
  EXPECT_EQ(stateOf(to), IBV_PORT_DOWN);
  EXPECT_EQ(stateOf(open(kReceiver)), IBV_PORT_DOWN);
  link.post();
  wait();
  network->setLink(kReceiver, true);
  EXPECT_EQ(takeEvents(neighbour), (Events{IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE}));
  EXPECT_EQ(takeEvents(from), Events{});
  EXPECT_EQ(stateOf(to), IBV_PORT_ACTIVE);
  wait(kTimeout - 2ms);
  EXPECT_EQ(link.target.written(), 0U);
  wait(2ms);
  EXPECT_EQ(sent(), successes(1));
  EXPECT_TRUE(link.target.holds(1));
}

TEST_F(NetworkFaults, TheRetriesRunOut) {
  network->setLink(kSender, false);
  link.post();
  link.post();
  wait(8 * kTimeout);
  EXPECT_EQ(sent(), Statuses{});
  wait();
  EXPECT_EQ(sent(), (Statuses{IBV_WC_RETRY_EXC_ERR, IBV_WC_WR_FLUSH_ERR}));
}

TEST_F(NetworkFaults, ADuplicateIsAcknowledgedButNotExecuted) {
  network->setLoss(kReceiver, true, false);
  link.post();
  wait();
  EXPECT_EQ(received(), successes(1));
  EXPECT_EQ(sent(), Statuses{});
  network->setLoss(kReceiver, false, false);
  link.target.fill(2);
  wait(kTimeout);
  EXPECT_EQ(sent(), successes(1));
  EXPECT_EQ(received(), Statuses{});
  EXPECT_TRUE(link.target.holds(2));
}

TEST_F(NetworkFaults, ALaterAcknowledgementCoversLostOnes) {
  network->setLoss(kSender, false, true);
  link.post();
  wait();
  EXPECT_EQ(sent(), Statuses{});
  network->setLoss(kSender, false, false);
  link.post();
  wait();
  EXPECT_EQ(sent(), successes(2));
}

TEST_F(NetworkFaults, ACutWriteLeavesItsStartAndResumesOnANak) {
  link.post();
  wait(5us);
  network->setLoss(kSender, true, false);
  wait();
  EXPECT_GT(link.target.written(), 0U);
  EXPECT_LT(link.target.written(), Transfer::kBytes);
  network->setLoss(kSender, false, false);
  link.pair.a.post(Work{});
  wait();
  EXPECT_EQ(sent(), successes(2));
  EXPECT_EQ(received(), successes(1));
  EXPECT_TRUE(link.target.holds(1));
}

TEST_F(NetworkFaults, APauseStopsBothDirectionsAndLosesNothing) {
  Transfer back(to, from, kRoce, kRoce);
  network->setPaused(kReceiver, true);
  link.post();
  back.post();
  wait(1s);
  EXPECT_EQ(link.target.written() + back.target.written(), 0U);
  network->setPaused(kReceiver, false);
  wait();
  EXPECT_EQ(sent(), successes(1));
  EXPECT_EQ(takeStatuses(back.pair.a), successes(1));
}

TEST_F(NetworkFaults, HeldPacketsOutliveTheirSenderButNotAFence) {
  Transfer fenced(from, to, kRoce, kRoce);
  network->holdArrivals(kReceiver, true);
  link.post();
  fenced.post();
  wait(2 * kTimeout);
  link.source.fill(2);
  link.pair.a.qp.reset();
  fenced.pair.a.moveTo(IBV_QPS_ERR);
  fenced.pair.b.moveTo(IBV_QPS_ERR);
  EXPECT_EQ(link.target.written(), 0U);
  network->holdArrivals(kReceiver, false);
  wait(9 * kTimeout);
  EXPECT_TRUE(link.target.holds(1));
  EXPECT_EQ(received(), successes(1));
  EXPECT_EQ(fenced.target.written(), 0U);
}

TEST_F(NetworkFaults, AMovedGidStrandsItsQueuePairsForGood) {
  Transfer back(to, from, kRoce, kRoce);
  Transfer linkLocal(from, to, {.gidIndex = 1}, {.gidIndex = 1});
  network->moveGid(kReceiver, -1);
  EXPECT_EQ(takeEvents(to), Events{IBV_EVENT_GID_CHANGE});
  End fresh(to, kRoce);
  ibv_qp_attr rtr = fresh.rtrAttributes(link.pair.a.address());
  EXPECT_EQ(ibv_modify_qp(fresh.qp.get(), &rtr, kRtrMask), ENODATA);

  network->moveGid(kReceiver, 0);
  for (Transfer* each : {&link, &back, &linkLocal}) each->post();
  wait(9 * kTimeout);
  EXPECT_EQ(sent(), Statuses{IBV_WC_RETRY_EXC_ERR});
  EXPECT_EQ(takeStatuses(back.pair.a), Statuses{IBV_WC_RETRY_EXC_ERR});
  EXPECT_EQ(link.target.written() + back.target.written(), 0U);
  EXPECT_TRUE(linkLocal.target.holds(1));

  network->moveGid(kReceiver, 4);
  Transfer moved(from, to, kRoce, {.gidIndex = 7});
  moved.post();
  wait();
  EXPECT_TRUE(moved.target.holds(1));
  EXPECT_THROW(network->moveGid(kReceiver, 29), std::runtime_error);
}

TEST_F(NetworkFaults, AFailedNicCompletesNothing) {
  link.post();
  wait(5us);
  network->failNic(kSender);
  EXPECT_EQ(takeEvents(from), Events{IBV_EVENT_DEVICE_FATAL});
  EXPECT_EQ(link.post(), EIO);
  EXPECT_EQ(link.pair.a.receive(), EIO);
  EXPECT_THROW(End{from}, std::runtime_error);
  wait(9 * kTimeout);
  EXPECT_EQ(link.pair.a.moveTo(IBV_QPS_ERR), 0);
  EXPECT_EQ(sent(), Statuses{});
  EXPECT_EQ(received(), Statuses{});
  EXPECT_EQ(ibv_destroy_qp(link.pair.a.qp.release()), 0);
}

TEST_F(NetworkFaults, EveryRequestRunsOnceThroughRandomFaults) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    Transfer each(from, to, kRoce, kRoce);
    for (int step = 0; step < 8; ++step) {
      const NicId nic{static_cast<int>(random() % 2)};
      network->setLoss(nic, random() % 4 == 0, random() % 4 == 0);
      network->setPaused(nic, random() % 5 == 0);
      network->holdArrivals(nic, random() % 5 == 0);
      each.post(std::array{IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ}[step % 4 == 3]);
      wait(step % 3 == 2 && random() % 2 == 0 ? kTimeout : Nanoseconds(random() % 20'000));
    }
    for (const NicId nic : {kSender, kReceiver}) {
      network->setLoss(nic, false, false);
      network->setPaused(nic, false);
      network->holdArrivals(nic, false);
    }
    wait(2 * kTimeout);
    ASSERT_EQ(takeStatuses(each.pair.a), successes(8)) << round;
    ASSERT_EQ(takeStatuses(each.pair.b), successes(6)) << round;
    ASSERT_TRUE(each.target.bytes == each.source.bytes) << round;
  }
}

TEST_F(NetworkFaults, KeysFollowTheIova) {
  const auto alias = [](const Port& port, Buffer& buffer, uint64_t page) {
    const uint64_t iova = page + buffer.sge().addr % sysconf(_SC_PAGESIZE);
    buffer.mr.reset(ibv_reg_mr_iova2(port.pd.get(), buffer.bytes.data(), buffer.bytes.size(), iova, kAllRights));
    return iova;
  };
  const uint64_t source = alias(from, link.source, 1ULL << 60);
  const uint64_t target = alias(to, link.target, 1ULL << 61);
  link.pair.a.post(
      {.list = {{source, Transfer::kBytes, link.source.mr->lkey}}, .remote = {target, link.target.mr->rkey}});
  link.post();
  wait();
  EXPECT_EQ(sent(), (Statuses{IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR}));
  EXPECT_TRUE(link.target.holds(1));
}

TEST_F(NetworkFaults, MaxCompletionsIsTheDevicesLimit) {
  ibv_device_attr limits{};
  ibv_query_device(from.context.get(), &limits);
  EXPECT_EQ(limits.max_cqe, 256);
}

}  // namespace
}  // namespace braid::sim
