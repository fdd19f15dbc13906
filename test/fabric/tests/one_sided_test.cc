// The one-sided layer between two real engines, in virtual time.
#include <gmock/gmock.h>

#include "common/tags.h"
#include "one_sided_traffic.h"

namespace braid::fabric {
namespace {

using namespace std::chrono_literals;
using rma::Operation;
using rma::Record;
using testing::HasSubstr;

class TwoRanks {
 public:
  static constexpr size_t kBytes = 4 << 20;

  explicit TwoRanks(const HostPair::Options& options = {}) : pair(options) {
    pair.runUntil([&] { return groups.connect(); }, 10s);
    for (int rank = 0; rank < 2; ++rank) groups.addWindows(rank, options.gpuMemory[rank]);
    std::ranges::fill(groups.ranks[0].data.all(), std::byte{7});
    pair.run(10ms);
  }

  rma::Ticket put(size_t bytes, size_t to = 0) {
    return groups[0].post(
        1, {Operation::kPut, {GroupPair::kData, to}, {GroupPair::kData, 0}, bytes, false, /*confirm=*/true});
  }
  rma::Ticket signal(size_t offset = 0) {
    return groups[0].post(1, {.kind = Operation::kAdd, .to = {GroupPair::kSignals, offset}, .value = 1});
  }
  void awaitSignal(uint64_t value = 1) {
    pair.runUntil([&] { return groups.word(1, 0) == value; }, 20s);
  }
  size_t bytesLanded() { return std::ranges::count(groups.ranks[1].data.all(), std::byte{7}); }
  std::string failureOf(int rank) {
    pair.runUntil([&] { return groups[rank].status(1 - rank).sendFailure != nullptr; }, 10s);
    return groups[rank].status(1 - rank).sendFailure->what();
  }

  HostPair pair;
  GroupPair groups{pair, 0, kBytes};
};

TEST(OneSided, APutOnVerbsLandsWhileItsTargetIsStopped) {
  TwoRanks job;
  job.pair.stopped[1] = true;
  const rma::Ticket ticket = job.put(TwoRanks::kBytes);
  job.signal();
  job.pair.run(200ms);
  EXPECT_EQ(job.bytesLanded(), TwoRanks::kBytes);
  EXPECT_GE(job.groups[0].status(1).sent, ticket);
  EXPECT_LT(job.groups[0].status(1).landed, ticket);
  job.pair.stopped[1] = false;
  job.awaitSignal();
}

TEST(OneSided, AStoppedTargetIsNoErrorHoweverManyPutsWait) {
  TwoRanks job({.maxCompletions = 4095});  // and a quarter as many receives
  job.pair.stopped[1] = true;
  for (size_t i = 0; i < 20'000; ++i) job.put(8, 8 * i);
  job.signal();
  job.pair.run(3s);
  job.pair.stopped[1] = false;
  job.awaitSignal();
  EXPECT_EQ(job.bytesLanded(), 8 * 20'000U);
  EXPECT_EQ(job.pair.linesWith("is down"), 0U) << job.pair.log;
}

TEST(OneSided, ManySmallPutsShareTheirDoorbells) {
  TwoRanks job;
  const uint64_t before = job.pair.doorbells(0, 0);
  for (size_t i = 0; i < 1000; ++i) {
    job.put(64, 64 * i);
    job.signal();
  }
  job.awaitSignal(1000);
  EXPECT_LT(job.pair.doorbells(0, 0) - before, 250U);
}

TEST(OneSided, ASignalWaitsForAFlushOnlyAfterAWriteToTheGpu) {
  for (const bool onGpu : {false, true}) {
    TwoRanks job({.gpuMemory = {false, onGpu}});
    job.put(4096);
    job.signal();
    job.awaitSignal();
    EXPECT_EQ(job.pair.reads(1, 0), onGpu ? 1U : 0U);
    job.signal();
    job.awaitSignal(2);
    EXPECT_EQ(job.pair.reads(1, 0), onGpu ? 1U : 0U);
  }
}

TEST(OneSided, WritesInFlightGoOverTcpWhenNoRdmaIsLeft) {
  for (const bool onGpu : {false, true}) {
    TwoRanks job({.nics = 1, .gpuMemory = {onGpu, onGpu}});
    job.put(TwoRanks::kBytes);
    job.signal();
    job.pair.runUntil([&] { return job.pair.bytesWritten(0, 0) > 600'000; }, 1s);
    job.pair.network().setLink({1, 0}, false);
    job.awaitSignal();
    EXPECT_EQ(job.bytesLanded(), TwoRanks::kBytes);
    EXPECT_NE(job.pair.linesWith("goes over TCP"), 0U);
  }
}

// The first is large and slow, and the second could travel with its record.
TEST(OneSided, OfTwoPutsToTheSameBytesTheLaterWins) {
  for (const char* transport : {"verbs", "tcp"}) {
    TwoRanks job({.variables = {{"BRAID_TRANSPORT", transport}, {"BRAID_BORROW", "all"}}, .gpuMemory = {true, true}});
    const std::span<std::byte> source = job.groups.ranks[0].data.all();
    std::ranges::fill(source.last(64), std::byte{9});
    job.groups[0].post(1, {Operation::kPut, {GroupPair::kData, 0}, {GroupPair::kData, 0}, 1 << 20});
    job.groups[0].post(1, {Operation::kPut, {GroupPair::kData, 1'000'000}, {GroupPair::kData, source.size() - 64}, 64});
    job.signal();
    job.awaitSignal();
    EXPECT_EQ(job.bytesLanded(), (1U << 20) - 64) << transport;
  }
}

TEST(OneSided, APutInOrderLandsAfterALargeOneElsewhere) {
  TwoRanks job({.variables = {{"BRAID_TRANSPORT", "tcp"}}, .gpuMemory = {true, true}});
  job.put(1 << 20);
  job.groups[0].post(1, {Operation::kPut, {GroupPair::kData, 2 << 20}, {GroupPair::kData, 0}, 8, /*inOrder=*/true});
  job.pair.runUntil([&] { return job.groups.ranks[1].data.data()[2 << 20] != std::byte{0}; }, 1s);
  EXPECT_EQ(job.bytesLanded(), (1U << 20) + 8);
}

TEST(OneSided, APutThatWasCompleteBeforeItsWindowWentIsNoError) {
  for (const char* transport : {"verbs", "tcp"}) {
    TwoRanks job({.variables = {{"BRAID_TRANSPORT", transport}}});
    job.pair.stopped[1] = true;
    const rma::Ticket ticket = job.put(100);
    job.pair.runUntil([&] { return job.groups[0].status(1).sent == ticket; }, 1s);
    job.groups[1].removeWindow(GroupPair::kData);
    job.pair.stopped[1] = false;
    job.signal();
    job.awaitSignal();
  }
}

TEST(OneSided, NoPutToOneselfLandsInAWindowThatIsGone) {
  TwoRanks job({.variables = {{"BRAID_TRANSPORT", "tcp"}}, .gpuMemory = {true, true}});
  const MappedPages other(1 << 20);
  ASSERT_EQ(job.groups[0].addWindow(3, {other.data(), other.all().size(), true}), nullptr);
  job.pair.run(10ms);
  job.groups[0].post(0, {Operation::kPut, {3, 0}, {GroupPair::kData, 0}, other.all().size()});
  job.groups[0].progress(0);
  job.groups[0].removeWindow(3);
  std::ranges::fill(other.all(), std::byte{0});
  job.pair.run(10ms);
  EXPECT_EQ(std::ranges::count(other.all(), std::byte{7}), 0);
}

TEST(OneSided, ASignalLandsThoughItsSenderHasGoneAndItsFlushIsStuck) {
  TwoRanks job({.gpuMemory = {false, true}});
  job.pair.stopped[1] = true;
  job.put(4096);
  const rma::Ticket ticket = job.signal();
  job.pair.runUntil([&] { return job.groups[0].status(1).sent == ticket; }, 1s);
  job.groups.ranks[0].group.reset();
  job.pair.network().setPaused({1, 0}, true);
  job.pair.stopped[1] = false;
  job.pair.run(1500ms);
  job.pair.network().setPaused({1, 0}, false);
  job.awaitSignal();
}

TEST(OneSided, APeerThatGoesInTheMiddleOfAPutIsNotJustGone) {
  TwoRanks job({.variables = {{"BRAID_TRANSPORT", "tcp"}}});
  job.put(TwoRanks::kBytes);
  job.groups[0].progress(1);
  job.groups.ranks[0].group.reset();
  EXPECT_THAT(job.failureOf(1), HasSubstr("the peer closed or exited"));
  EXPECT_FALSE(job.groups[1].status(0).isGone);
}

TEST(OneSided, ARankMayConnectMinutesAfterItsPeer) {
  HostPair pair({.longestStep = 10ms});
  GroupPair groups(pair, 0, 4096);
  const std::array handles{groups[0].handle(), groups[1].handle()};
  for (int missing = 0; pair.now() < 100s; pair.step()) ASSERT_EQ(groups[0].connect(handles, 0, missing), nullptr);
  pair.runUntil([&] { return groups.connect(); }, 1s);
}

TEST(OneSided, APeerThatHasLeftDoesWithoutSignalsButNotWithoutPuts) {
  TwoRanks job;
  job.groups[1].post(0, {Operation::kLeave});
  job.pair.runUntil([&] { return job.groups[0].status(1).hasLeft; }, 1s);
  job.groups.ranks[1].group.reset();
  const rma::Ticket ticket = job.signal();
  job.pair.run(3s);
  EXPECT_EQ(job.groups[0].status(1).sent, ticket);
  EXPECT_EQ(job.groups[0].status(1).sendFailure, nullptr);
  job.put(8);
  EXPECT_THAT(job.failureOf(0), HasSubstr("rank 1 has destroyed its communicator"));
}

TEST(OneSided, APeerThatGoesWithoutAWordIsKnownToBeGone) {
  TwoRanks job;
  job.groups.ranks[1].group.reset();
  EXPECT_THAT(job.failureOf(0), HasSubstr("the peer closed or exited"));
  EXPECT_TRUE(job.groups[0].status(1).isGone);
}

TEST(OneSided, AWindowThatIsGoneDropsSignalsAndRefusesPuts) {
  TwoRanks job;
  for (const rma::WindowId id : {GroupPair::kData, GroupPair::kSignals}) job.groups[1].removeWindow(id);
  for (int round = 0; round < 2; ++round) {  // before the origin has heard of it, and after
    const rma::Ticket ticket = job.signal();
    job.pair.run(10ms);
    EXPECT_EQ(job.groups[0].status(1).sent, ticket);
  }
  EXPECT_EQ(job.groups.word(1, 0), 0U);
  job.put(8);
  EXPECT_THAT(job.failureOf(0), HasSubstr("window 1 is no longer registered on rank 1"));
}

TEST(OneSided, NothingTouchesAWindowThatIsRemovedInUse) {
  for (const char* transport : {"verbs", "tcp"}) {
    TwoRanks job({.variables = {{"BRAID_TRANSPORT", transport}}, .gpuMemory = {true, true}});
    job.put(TwoRanks::kBytes);
    job.pair.runUntil([&] { return *job.groups.ranks[1].data.data() != std::byte{0}; }, 1s);
    job.groups[1].removeWindow(GroupPair::kData);
    std::ranges::fill(job.groups.ranks[1].data.all(), std::byte{0});
    EXPECT_NE(job.failureOf(1), "") << transport;
    EXPECT_NE(job.failureOf(0), "");
    EXPECT_EQ(job.bytesLanded(), 0U) << transport;
  }
}

TEST(OneSided, ASourceIsNotReadAfterAWaitForItHasBeenGivenUp) {
  TwoRanks job({.variables = {{"BRAID_TRANSPORT", "tcp"}}});
  job.put(8);
  job.groups[0].awaitSent();  // in virtual time it gives up at once
  job.pair.run(10ms);
  EXPECT_EQ(job.bytesLanded(), 0U);
  EXPECT_THAT(job.failureOf(0), HasSubstr("while in use"));
}

TEST(OneSided, APutOutsideItsWindowIsNamed) {
  TwoRanks outside;
  outside.put(16, TwoRanks::kBytes - 8);
  EXPECT_THAT(outside.failureOf(0), HasSubstr("16 bytes at 4194296 lie outside window 1, which has 4194304 on rank 1"));
}

TEST(OneSided, ASignalThatIsNotAlignedIsNamed) {
  TwoRanks unaligned;
  unaligned.signal(4);
  EXPECT_THAT(unaligned.failureOf(1), HasSubstr("align it to 8 bytes"));
}

// What a Link with one window of 64 bytes says to this batch.
std::string failureAfter(const std::vector<Record>& records) {
  HostPair pair({.variables = {{"BRAID_TRANSPORT", "tcp"}}});
  Flow& in = pair.connect(0, {.messages = 0});
  Flow& out = pair.connect(1, {.messages = 0});
  const MappedPages buffers(rma::Link::kBufferBytes);
  std::array<uint64_t, 16> memory{};
  rma::Link link(static_cast<SendComm&>(*out.out.connection), static_cast<RecvComm&>(*in.in.connection), buffers.all(),
                 1, 0);
  link.add(1, link.prepare({std::as_writable_bytes(std::span(memory)).data(), 64}, nullptr, false));
  auto& sender = static_cast<SendComm&>(*in.out.connection);
  pair.runUntil([&] { return sender.send(std::as_bytes(std::span(records)), kPersistentTag, in.out.memory); }, 1s);
  pair.runUntil([&] { return link.progress().receiveFailure != nullptr; }, 1s);
  EXPECT_THAT(memory, testing::Each(0));
  return link.status().receiveFailure->what();
}

TEST(OneSided, ATargetRefusesWhatWouldWriteOutOfPlace) {
  const auto record = [](Record::Kind kind, rma::WindowId window, uint64_t offset, uint64_t value) {
    return Record{.kind = kind, .window = window, .offset = offset, .value = value};
  };
  EXPECT_THAT(failureAfter({record(Record::kChunk, 1, 57, 8)}), HasSubstr("outside window 1"));
  EXPECT_THAT(failureAfter({record(Record::kInline, 1, UINT64_MAX - 3, 8), {}}), HasSubstr("outside window 1"));
  EXPECT_THAT(failureAfter({record(Record::kAdd, 1, 64, 1)}), HasSubstr("outside window 1"));
  EXPECT_THAT(failureAfter({record(Record::kChunk, 200, 0, 8)}), HasSubstr("window 200 is no longer registered"));
  EXPECT_THAT(failureAfter({record(Record::kLanded, 0, 0, 1)}), HasSubstr("confirms puts that were not sent"));
  const std::vector<std::vector<Record>> malformed{{record(Record::kInline, 1, 0, 25), {}},
                                                   {record(Record::kWrite, 1, 0, 8)},
                                                   {record(Record::kGet, 1, 0, 8)},
                                                   {record(Record::kWindow, 1, 0, 0)},
                                                   {record(Record::kRewrite, 0, 0, 0)},
                                                   {record(static_cast<Record::Kind>(99), 1, 0, 0)},
                                                   std::vector(rma::kPiecesInFlight + 1, Record{})};
  for (const std::vector<Record>& batch : malformed) EXPECT_THAT(failureAfter(batch), HasSubstr("malformed"));
}

}  // namespace
}  // namespace braid::fabric
