// What each kind of request does, and every way in which one fails.
#include <sys/mman.h>

#include <thread>

#include "harness.h"

namespace braid::sim {
namespace {

struct Transfer : SimTest {
  Port port;
  Pair pair{port, port};
  Buffer source{port, 300001};
  Buffer target{port, 300001};
  Work write{.list = {source.fill(1).sge()}, .remote = target.remote()};

  // The status of `work` between two new queue pairs.
  ibv_wc_status statusOf(const Work& work, const Options& ours = {}, const Options& theirs = {}) {
    return Pair(port, port, ours, theirs).a.run(work);
  }
};

TEST_F(Transfer, WriteLandsWithoutAnyCallAtEitherEnd) {
  ASSERT_EQ(pair.a.post(write), 0);
  waitUntil([&] { return target.written() == target.bytes.size(); });
  EXPECT_TRUE(target.holds(1));
  EXPECT_EQ(pair.a.next().opcode, IBV_WC_RDMA_WRITE);
  EXPECT_FALSE(pair.b.poll(0s));
}

TEST_F(Transfer, CopiesExactlyAtEveryAlignment) {
  for (size_t offset = 0; offset < 9; ++offset) {
    for (uint32_t length = 1; length < 22; ++length) {
      std::fill_n(target.bytes.begin(), 40, 0);
      ASSERT_EQ(pair.a.run({.list = {source.sge(3, length)}, .remote = target.remote(offset)}), IBV_WC_SUCCESS);
      std::vector<uint8_t> expected(40);
      std::copy_n(&source.bytes[3], length, &expected[offset]);
      ASSERT_EQ(std::vector(target.bytes.begin(), target.bytes.begin() + 40), expected);
    }
  }
}

TEST_F(Transfer, ImmediateConsumesAReceiveAndReportsTheLength) {
  ASSERT_EQ(pair.b.receive(7), 0);
  ASSERT_EQ(pair.b.receive(8), 0);
  ASSERT_EQ(pair.a.run({IBV_WR_RDMA_WRITE_WITH_IMM, write.list, write.remote, IBV_SEND_SIGNALED, 0, 42}), 0);
  ASSERT_EQ(pair.a.run({.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .immediate = 43}), IBV_WC_SUCCESS);

  const ibv_wc full = pair.b.next();
  EXPECT_TRUE(target.holds(1));
  EXPECT_EQ(std::tuple(full.wr_id, full.opcode, full.byte_len, full.imm_data, full.wc_flags, full.qp_num),
            std::tuple(7U, IBV_WC_RECV_RDMA_WITH_IMM, 300001U, 42U, IBV_WC_WITH_IMM, pair.b.qp->qp_num));
  const ibv_wc empty = pair.b.next();
  EXPECT_EQ(std::tuple(empty.wr_id, empty.byte_len, empty.imm_data), std::tuple(8U, 0U, 43U));
}

TEST_F(Transfer, QueuePairsShareAReceiveQueue) {
  ibv_srq_init_attr init{.attr = {.max_wr = 2}};
  const Owned<ibv_srq> srq(ibv_create_srq(port.pd.get(), &init), ibv_destroy_srq);
  ASSERT_NE(srq, nullptr);
  const auto receive = [&](uint64_t id) {
    ibv_recv_wr request{id};
    ibv_recv_wr* refused = nullptr;
    return ibv_post_srq_recv(srq.get(), &request, &refused);
  };
  Pair first(port, port, {}, {.srq = srq.get()});
  Pair second(port, port, {}, {.srq = srq.get()});
  const Work notify{.opcode = IBV_WR_RDMA_WRITE_WITH_IMM};
  EXPECT_EQ(first.b.receive(), EINVAL);
  EXPECT_EQ(ibv_destroy_srq(srq.get()), EBUSY);
  ASSERT_EQ(receive(1), 0);
  ASSERT_EQ(receive(2), 0);

  ASSERT_EQ(first.a.run(notify), IBV_WC_SUCCESS);
  ASSERT_EQ(first.b.moveTo(IBV_QPS_ERR), 0);
  ibv_async_event event{};
  ASSERT_EQ(ibv_get_async_event(port.context.get(), &event), 0);
  EXPECT_EQ(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
  ibv_ack_async_event(&event);

  ASSERT_EQ(second.a.run(notify), IBV_WC_SUCCESS);
  EXPECT_EQ(receive(3), ENOMEM);
  EXPECT_EQ(second.b.next().wr_id, 2U);
  EXPECT_EQ(receive(3), 0);
  EXPECT_EQ(receive(4), ENOMEM);
  first.b.qp.reset();
  EXPECT_EQ(receive(4), 0);
}

TEST_F(Transfer, SharedReceivesOfAFailedQueuePairCompleteOnlyWithItsLastWqeEvent) {
  ibv_srq_init_attr init{.attr = {.max_wr = 1}};
  const Owned<ibv_srq> srq(ibv_create_srq(port.pd.get(), &init), ibv_destroy_srq);
  ibv_recv_wr request{7};
  ibv_recv_wr* refused = nullptr;
  ASSERT_EQ(ibv_post_srq_recv(srq.get(), &request, &refused), 0);
  Pair shared(port, port, {}, {.srq = srq.get()});
  ASSERT_EQ(shared.a.run({.opcode = IBV_WR_RDMA_WRITE_WITH_IMM}), IBV_WC_SUCCESS);

  ASSERT_EQ(shared.b.moveTo(IBV_QPS_ERR), 0);
  ASSERT_FALSE(shared.b.poll(10ms));
  ibv_async_event event{};
  ASSERT_EQ(ibv_get_async_event(port.context.get(), &event), 0);
  ibv_ack_async_event(&event);
  EXPECT_EQ(shared.b.next().wr_id, 7U);
}

TEST_F(Transfer, CountsPinnedMemory) {
  const Counters before = counters();
  {
    const End end(port, {.depth = 100, .cqEntries = 200});
    EXPECT_EQ(counters().cqsLive, before.cqsLive + 1);
    EXPECT_EQ(counters().pinnedBytes, before.pinnedBytes + 128 * (64 + 16) + 256 * 64);
  }
  EXPECT_EQ(counters().pinnedBytes, before.pinnedBytes);
}

TEST_F(Transfer, SendGathersAndScatters) {
  ASSERT_EQ(pair.b.receive(0, {target.sge(0, 70001), target.sge(70001, 230000)}), 0);
  ASSERT_EQ(pair.a.run({IBV_WR_SEND, {source.sge(0, 5), {}, source.sge(5, 299996)}}), IBV_WC_SUCCESS);
  const ibv_wc completion = pair.b.next();
  EXPECT_EQ(std::tuple(completion.opcode, completion.byte_len), std::tuple(IBV_WC_RECV, 300001U));
  EXPECT_TRUE(target.holds(1));
}

TEST_F(Transfer, InlineDataIsTakenAtOnceAndNeedsNoKey) {
  std::vector<uint8_t> bytes(65, 9);
  Work work{.list = {{reinterpret_cast<uintptr_t>(bytes.data()), 65, 0}},
            .remote = target.remote(),
            .flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED};
  EXPECT_EQ(pair.a.post(work), ENOMEM);
  work.list[0].length = 64;
  ASSERT_EQ(pair.a.post(work), 0);
  bytes.assign(65, 0);
  EXPECT_EQ(pair.a.next().status, IBV_WC_SUCCESS);
  EXPECT_EQ(target.written(), 64U);
}

TEST_F(Transfer, ReadsFromAPeerAndFromItself) {
  const Work read{IBV_WR_RDMA_READ, {target.sge()}, source.remote()};
  ASSERT_EQ(pair.a.run(read), IBV_WC_SUCCESS);
  EXPECT_TRUE(target.holds(1));

  End loop(port);
  loop.connect(loop.address());
  source.fill(2);
  ASSERT_EQ(loop.run(read), IBV_WC_SUCCESS);
  EXPECT_TRUE(target.holds(2));
  EXPECT_EQ(loop.run({IBV_WR_RDMA_READ, {target.sge()}, {1, 1}}), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Transfer, WaitsForAReceiveAndHoldsBackWhatFollows) {
  const uint64_t before = counters().rnrWaits;
  ASSERT_EQ(pair.a.post({{.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .flags = 0}, write}), 0);
  waitUntil([&] { return counters().rnrWaits > before + 10; });
  EXPECT_EQ(target.written(), 0U);

  ASSERT_EQ(pair.b.receive(), 0);
  EXPECT_EQ(pair.a.next().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(target.holds(1));
  EXPECT_EQ(statusOf({.opcode = IBV_WR_SEND}, {.rnrRetries = 2}), IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_F(Transfer, RetriesUntilThePeerIsReady) {
  End early(port, {.timeout = 16, .retries = 7});
  End late(port);
  early.connect(late.address());
  ASSERT_EQ(early.post(write), 0);
  EXPECT_FALSE(early.poll(20ms));
  late.connect(early.address());
  EXPECT_EQ(early.next().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(target.holds(1));
}

TEST_F(Transfer, UnsignalledRequestsHoldTheirSlotsUntilALaterCompletionIsPolled) {
  Pair small(port, port, {.depth = 3});
  const Work quiet{.flags = 0};
  ASSERT_EQ(small.a.post({quiet, quiet, {.opcode = IBV_WR_SEND, .id = 5}}), 0);
  ASSERT_EQ(small.b.receive(), 0);
  small.b.next();
  std::this_thread::sleep_for(10ms);
  EXPECT_EQ(small.a.post(quiet), ENOMEM);

  EXPECT_EQ(small.a.next().wr_id, 5U);
  EXPECT_EQ(small.a.post({quiet, quiet, quiet}), 0);
  EXPECT_FALSE(small.a.poll(10ms));
  EXPECT_EQ(small.a.post(quiet), ENOMEM);
}

TEST_F(Transfer, ReceiveQueueOverflows) {
  End end(port, {.depth = 1});
  EXPECT_EQ(end.receive(), 0);
  EXPECT_EQ(end.receive(), ENOMEM);
}

TEST_F(Transfer, CompletionQueueOverruns) {
  Pair small(port, port, {.cqEntries = 2});
  ASSERT_EQ(small.a.post({Work{}, Work{}, Work{}}), 0);
  ibv_async_event event{};
  ASSERT_EQ(ibv_get_async_event(port.context.get(), &event), 0);
  EXPECT_EQ(std::tuple(event.event_type, event.element.cq), std::tuple(IBV_EVENT_CQ_ERR, small.a.cq.get()));
  ibv_ack_async_event(&event);
  ibv_wc completion{};
  EXPECT_LT(ibv_poll_cq(small.a.cq.get(), 1, &completion), 0);
}

TEST_F(Transfer, ChecksLocalKeys) {
  const Port other;
  const Buffer foreign(other, 8);
  const Buffer readOnly(port, 8, 0);
  EXPECT_EQ(statusOf({.list = {source.sge(1, 300001)}, .remote = write.remote}), IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(statusOf({.list = {source.sge(-1, 2)}, .remote = write.remote}), IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(statusOf({.list = {foreign.sge()}, .remote = write.remote}), IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(statusOf({.list = {{source.sge().addr, 8, source.mr->rkey}}, .remote = write.remote}), IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(statusOf({IBV_WR_RDMA_READ, {readOnly.sge()}, source.remote()}), IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(statusOf({.list = {source.sge(0, (1U << 30) + 1)}, .remote = write.remote}), IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(target.written(), 0U);
}

TEST_F(Transfer, ChecksRemoteKeysAndRights) {
  const Port other;
  const Buffer foreign(other, 8);
  const Buffer localOnly(port, 8, IBV_ACCESS_LOCAL_WRITE);
  const std::vector<ibv_sge> word{source.sge(0, 8)};
  EXPECT_EQ(statusOf({.list = write.list, .remote = target.remote(1)}), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(statusOf({.list = word, .remote = {write.remote.address, target.mr->lkey}}), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(statusOf({.list = word, .remote = foreign.remote()}), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(statusOf({.list = word, .remote = localOnly.remote()}), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(statusOf({IBV_WR_RDMA_READ, word, localOnly.remote()}), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(statusOf(write, {}, {.access = IBV_ACCESS_REMOTE_READ}), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(target.written() + foreign.written() + localOnly.written(), 0U);
}

TEST_F(Transfer, ChecksMtuAndPsn) {
  EXPECT_EQ(statusOf({.list = {source.sge(0, 1024)}, .remote = write.remote}, {.mtu = IBV_MTU_1024}), IBV_WC_SUCCESS);
  EXPECT_EQ(statusOf(write, {.mtu = IBV_MTU_1024}), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(statusOf(write, {.sendPsn = 5}), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Transfer, SendLongerThanItsReceiveFailsAtBothEnds) {
  ASSERT_EQ(pair.b.receive(0, {target.sge(0, 8)}), 0);
  EXPECT_EQ(pair.a.run({IBV_WR_SEND, {source.sge(0, 9)}}), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(pair.b.next().status, IBV_WC_LOC_LEN_ERR);
}

TEST_F(Transfer, AnErrorKeepsItsPlaceAndFlushesTheRest) {
  ASSERT_EQ(pair.a.receive(), 0);
  ASSERT_EQ(pair.a.post({write, {.list = {{1, 1, 1}}, .flags = 0}, {.flags = 0}}), 0);
  for (const auto status : {IBV_WC_SUCCESS, IBV_WC_LOC_PROT_ERR, IBV_WC_WR_FLUSH_ERR, IBV_WC_WR_FLUSH_ERR}) {
    EXPECT_EQ(pair.a.next().status, status);
  }
  EXPECT_EQ(pair.a.state(), IBV_QPS_ERR);
  EXPECT_EQ(pair.a.run({}), IBV_WC_WR_FLUSH_ERR);
}

TEST_F(Transfer, AViolationStopsTheTargetToo) {
  EXPECT_EQ(pair.a.run({.list = write.list}), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(pair.b.state(), IBV_QPS_ERR);
  ibv_async_event event{};
  ASSERT_EQ(ibv_get_async_event(port.context.get(), &event), 0);
  EXPECT_EQ(std::tuple(event.event_type, event.element.qp), std::tuple(IBV_EVENT_QP_ACCESS_ERR, pair.b.qp.get()));
  ibv_ack_async_event(&event);
}

TEST_F(Transfer, EnforcesTheStateMachine) {
  End end(port);
  EXPECT_EQ(end.post(Work{}), EINVAL);
  EXPECT_EQ(end.moveTo(IBV_QPS_RTS), EINVAL);
  ibv_qp_attr rtr = end.rtrAttributes(end.address());
  EXPECT_EQ(ibv_modify_qp(end.qp.get(), &rtr, kRtrMask & ~IBV_QP_RQ_PSN), EINVAL);
  EXPECT_EQ(ibv_modify_qp(end.qp.get(), &rtr, kRtrMask | IBV_QP_TIMEOUT), EINVAL);
  EXPECT_EQ(ibv_modify_qp(end.qp.get(), &rtr, kRtrMask), 0);
  EXPECT_EQ(end.post(Work{}), EINVAL);
  EXPECT_EQ(end.moveTo(IBV_QPS_RESET), 0);
  EXPECT_EQ(end.receive(), EINVAL);
}

TEST_F(Transfer, EachStepNeedsEachOfItsAttributes) {
  End end(port);
  ASSERT_EQ(end.moveTo(IBV_QPS_RESET), 0);
  const auto step = [&](ibv_qp_attr attributes, int mask) {
    for (int attribute = IBV_QP_STATE << 1; attribute <= mask; attribute <<= 1) {
      if ((mask & attribute) == 0) continue;
      EXPECT_EQ(ibv_modify_qp(end.qp.get(), &attributes, mask & ~attribute), EINVAL) << attribute;
    }
    EXPECT_EQ(ibv_modify_qp(end.qp.get(), &attributes, mask), 0);
  };
  step({.qp_state = IBV_QPS_INIT, .port_num = 1}, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  step(end.rtrAttributes(end.address()), kRtrMask);
  step({.qp_state = IBV_QPS_RTS}, kRtsMask);
}

TEST_F(Transfer, ListsAndInlineDataHaveLimits) {
  const std::vector<ibv_sge> list(31, source.sge(0, 1));
  EXPECT_EQ(pair.a.post({.list = list, .remote = target.remote()}), ENOMEM);
  EXPECT_EQ(pair.a.receive(0, list), EINVAL);
  for (const ibv_qp_cap cap : {ibv_qp_cap{.max_send_wr = 32769}, ibv_qp_cap{.max_send_sge = 31},
                               ibv_qp_cap{.max_recv_sge = 31}, ibv_qp_cap{.max_inline_data = 513}}) {
    ibv_qp_init_attr init{.send_cq = pair.a.cq.get(), .recv_cq = pair.a.cq.get(), .cap = cap, .qp_type = IBV_QPT_RC};
    EXPECT_EQ(ibv_create_qp(port.pd.get(), &init), nullptr);
    EXPECT_EQ(errno, EINVAL);
  }
}

TEST_F(Transfer, AReadNeedsRoomAtBothEnds) {
  const Work read{IBV_WR_RDMA_READ, {target.sge(0, 1)}, source.remote()};
  EXPECT_EQ(Pair(port, port, {.readsOut = 0}).a.post(read), EINVAL);
  EXPECT_EQ(statusOf(read, {}, {.readsIn = 0}), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_THROW(statusOf(read, {.readsOut = 17}), std::runtime_error);
  EXPECT_THROW(statusOf(read, {}, {.readsIn = 17}), std::runtime_error);
  EXPECT_EQ(statusOf(read, {.readsOut = 16}, {.readsIn = 16}), IBV_WC_SUCCESS);
}

TEST_F(Transfer, BusyObjectsCannotBeDestroyed) {
  EXPECT_EQ(ibv_destroy_cq(pair.a.cq.get()), EBUSY);
  EXPECT_EQ(ibv_dealloc_pd(port.pd.get()), EBUSY);
}

TEST_F(Transfer, RegistersOnlyMemoryThatCouldBePinned) {
  const auto errorOf = [&](int protection, unsigned access) {
    void* page = mmap(nullptr, 4096, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ibv_mr* mr = ibv_reg_mr(port.pd.get(), page, 4096, access);
    const int error = mr == nullptr ? errno : ibv_dereg_mr(mr);
    munmap(page, 4096);
    return error;
  };
  EXPECT_EQ(errorOf(PROT_READ, IBV_ACCESS_REMOTE_READ), 0);
  EXPECT_EQ(errorOf(PROT_READ, IBV_ACCESS_LOCAL_WRITE), EFAULT);
  EXPECT_EQ(errorOf(PROT_NONE, 0), EFAULT);
  EXPECT_EQ(errorOf(PROT_READ | PROT_WRITE, IBV_ACCESS_REMOTE_WRITE), EINVAL);
}

// A write that takes seconds, and is under way.
struct Revoking : SimTest {
  Port port = (set("SIMVERBS_PORTS", "1mbit"), Port());
  Pair pair{port, port};
  Buffer source{port, 1 << 20};
  Buffer target{port, 1 << 20};

  Revoking() {
    EXPECT_EQ(pair.a.post({.list = {source.fill(1).sge()}, .remote = target.remote()}), 0);
    waitUntil([&] { return __atomic_load_n(target.bytes.data(), __ATOMIC_ACQUIRE) != 0; });
  }

  void expectNoMoreBytes(ibv_wc_status status) {
    std::fill(target.bytes.begin(), target.bytes.end(), 0);
    EXPECT_EQ(pair.a.next().status, status);
    EXPECT_EQ(target.written(), 0U);
  }
};

TEST_F(Revoking, DeregisteringTheTargetStopsTheWrite) {
  target.mr.reset();
  expectNoMoreBytes(IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Revoking, DestroyingTheTargetsQueuePairStopsTheWrite) {
  pair.b.qp.reset();
  expectNoMoreBytes(IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Revoking, MovingTheTargetToErrorStopsTheWrite) {
  ASSERT_EQ(pair.b.moveTo(IBV_QPS_ERR), 0);
  expectNoMoreBytes(IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Revoking, DeregisteringTheSourceStopsTheWrite) {
  source.mr.reset();
  source.bytes = std::vector<uint8_t>();
  EXPECT_EQ(pair.a.next().status, IBV_WC_LOC_PROT_ERR);
}

}  // namespace
}  // namespace braid::sim
