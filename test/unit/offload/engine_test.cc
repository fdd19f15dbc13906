// OFFLOAD_CALLS in the environment sets the length of the run at the most ranks.
#include <gmock/gmock.h>

#include "braid/device.h"
#include "virtual_job.h"

namespace braid::offload {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;

TEST(AllToAll, IsRightOverManyCallsWithAnyCountOfWorkers) {
  for (const auto& [ranks, workers] : {std::pair{1, 1}, {2, 1}, {3, 2}, {5, 3}, {11, 1}}) {
    VirtualJob job({.ranks = ranks, .workers = workers});
    EXPECT_EQ(job.stress(MOST_RANKS * (ranks > 5 ? 1 : 5), 400'000), 0U) << ranks << " ranks";
  }
}

TEST(AllToAll, IsRightAtTheMostRanks) {
  const char* const asked = std::getenv("OFFLOAD_CALLS");
  VirtualJob job({.ranks = MOST_RANKS, .workers = 2, .slotBytes = 66 << 10, .pollPeriod = 100us});
  EXPECT_EQ(job.stress(asked != nullptr ? std::stoull(asked) : 30, 150'000), 0U);
}

TEST(AllToAll, SurvivesTheLossOfARail) {
  VirtualJob job({.ranks = 3, .nics = 2, .slotBytes = 128 << 10, .pollPeriod = 50us});
  uint64_t sentBefore = 0;
  const sim::Counters& lost = *job.cluster.plugin(1).counters[0];
  const auto pullCable = [&](uint64_t call) {
    if (call != 50) return;
    sentBefore = lost.bytesWritten;
    job.cluster.network().setLink({1, 0}, false);
  };
  EXPECT_EQ(job.stress(150, 600'000, pullCable), 0U);
  EXPECT_GT(sentBefore, 100'000U);
}

using Bytes = std::vector<std::byte>;

Bytes bytesOf(size_t size, size_t seed) {
  Bytes bytes(size);
  for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::byte>(seed + i * 7 + i / 251);
  return bytes;
}

P2pMessage sendTo(int peer, Bytes& bytes) { return {true, peer, bytes.data(), bytes.size()}; }
P2pMessage receiveFrom(int peer, Bytes& bytes) { return {false, peer, bytes.data(), bytes.size()}; }

TEST(Messages, ALatePeerIsNamedOnceAndWaitedFor) {
  Bytes sent = bytesOf(300'000, 1);
  Bytes received(sent.size());
  const OffloadCall receives{{receiveFrom(1, received)}};
  const OffloadCall sends{{sendTo(0, sent)}};
  VirtualJob job({.timeout = 50ms, .pollPeriod = 100us});
  job.ranks[0].copyEngine.begin(receives);
  EXPECT_FALSE(job.finish({0}));
  EXPECT_THAT(job.warnings, testing::ElementsAre(HasSubstr("has waited 0.05 s for rank 1 to send 300000 bytes")));
  job.ranks[1].copyEngine.begin(sends);
  EXPECT_TRUE(job.finish({0, 1}));
  EXPECT_EQ(received, sent);
}

TEST(Messages, NeverWriteAPlaneThatThePeerHasNotConsumed) {
  Bytes bytes(1 << 20);
  VirtualJob job({.pollPeriod = 100us});
  const OffloadCall call{{sendTo(1, bytes)}};
  job.ranks[0].copyEngine.begin(call);
  EXPECT_FALSE(job.finish({0}));
  const uint64_t* const words = job.device(1)->signals;
  EXPECT_EQ(words[kTokenWords], 1U);
  EXPECT_EQ(words[kTokenWords + 1], 2U);
}

TEST(Messages, MatchInOrderHoweverTheRanksGroupThem) {
  std::vector<Bytes> sent;
  for (const size_t size : {5, 200'000, 0, 65'536, 65'537, 16'368, 1, 90'000, 40'000})
    sent.push_back(bytesOf(size, size));
  OffloadCall all;
  for (Bytes& bytes : sent) all.messages.push_back(sendTo(1, bytes));
  VirtualJob job({.ranks = 3});
  job.ranks[0].copyEngine.begin(all);
  for (const Bytes& expected : sent) {
    Bytes received(expected.size());
    const OffloadCall one{{receiveFrom(0, received)}};
    job.ranks[1].copyEngine.begin(one);
    ASSERT_TRUE(job.finish({1}));
    EXPECT_EQ(received, expected);
  }
  EXPECT_TRUE(job.finish({0}));
}

TEST(Messages, EagerOnesOfOneCallNeverWaitAndThoseOfManyDo) {
  Bytes bytes(kMostEagerBytes);
  const OffloadCall many{std::vector(100, sendTo(1, bytes))};
  const OffloadCall one{{sendTo(1, bytes)}};
  VirtualJob job({.pollPeriod = 100us});
  job.ranks[0].copyEngine.begin(many);
  int calls = 0;
  for (; calls < 100 && job.finish({0}); ++calls) job.ranks[0].copyEngine.begin(one);
  EXPECT_THAT(calls, AllOf(testing::Gt(8), testing::Lt(30)));
}

TEST(Messages, AreRightInPlaceWhenOneRankComesLate) {
  for (const size_t size : {100, 400'000}) {
    std::array buffers{bytesOf(size, 0), bytesOf(size, 1)};
    const OffloadCall first{{sendTo(1, buffers[0]), receiveFrom(1, buffers[0])}};
    const OffloadCall second{{receiveFrom(0, buffers[1]), sendTo(0, buffers[1])}};
    VirtualJob job({.pollPeriod = 100us});
    job.ranks[0].copyEngine.begin(first);
    job.finish({0});
    job.ranks[1].copyEngine.begin(second);
    ASSERT_TRUE(job.finish({0, 1}));
    EXPECT_EQ(buffers, (std::array{bytesOf(size, 1), bytesOf(size, 0)}));
  }
}

TEST(Messages, SizesThatDifferAreAnError) {
  for (const auto& [size, expected] : {std::pair{100, 99}, {100, 99'000}, {99'000, 100}, {99'000, 99'001}}) {
    Bytes sent(size);
    Bytes received(expected);
    const OffloadCall sends{{sendTo(1, sent)}};
    const OffloadCall receives{{receiveFrom(0, received)}};
    VirtualJob job({});
    job.ranks[0].copyEngine.begin(sends);
    job.ranks[1].copyEngine.begin(receives);
    EXPECT_THAT(job.failure(), HasSubstr(text("rank 0 sends {} bytes where this rank expects {}", size, expected)));
  }
}

TEST(Messages, OfAPeerThatHasLeftArriveAndFurtherOnesAreAnError) {
  Bytes sent = bytesOf(10, 1);
  Bytes received(10);
  const OffloadCall sends{{sendTo(0, sent)}};
  const OffloadCall receives{{receiveFrom(1, received)}};
  VirtualJob job({});
  job.ranks[1].copyEngine.begin(sends);
  ASSERT_TRUE(job.finish({1}));
  job.ranks[1].engine->worker(0).leave();
  for (int i = 0; i < 100; ++i) job.sweep();
  EXPECT_TRUE(job.ranks[1].engine->worker(0).isClosed());
  job.ranks[0].copyEngine.begin(receives);
  ASSERT_TRUE(job.finish({0}));
  EXPECT_EQ(received, sent);
  job.ranks[0].copyEngine.begin(receives);
  EXPECT_THAT(job.failure(), HasSubstr("rank 1 has destroyed its communicator"));
}

// One rail is slow, and then silently dead, so a small signal could overtake slices that are late or replayed.
TEST(OneSided, ASignalIsNeverSeenBeforeItsData) {
  constexpr size_t kBytes = 4 << 20;
  VirtualJob job({.nics = 2, .pollPeriod = 20us});
  const std::vector<std::span<uint64_t>> windows = job.addWindow(kBytes);
  job.cluster.network().setRate({1, 1}, 10e9);
  for (uint64_t round = 1; round <= 6; ++round) {
    const bench::DataPattern pattern(0, 1, round);
    pattern.fill(windows[0]);
    put(job.device(0), 1, 0, 0, 0, 0, kBytes - 8);
    put(job.device(0), 1, 0, kBytes - 8, 0, kBytes - 8, 8);
    signal(job.device(0), 1, 5, round);
    const auto start = job.cluster.now();
    std::optional<uint64_t> wrongBytes;
    while (!wrongBytes) {
      ASSERT_LT(job.cluster.now() - start, 5s);
      if (round == 4 && job.cluster.now() > start + 100us) job.cluster.network().setLoss({1, 1}, true, true);
      job.sweep([&](int rank) {
        if (rank == 1 && job.device(1)->signals[5] == round) wrongBytes = pattern.check(windows[1]).bytes;
      });
    }
    EXPECT_EQ(wrongBytes, 0U) << "round " << round;
    EXPECT_EQ(job.cluster.now() - start > 100ms, round == 4) << "only that round waits for a replay";
  }
}

TEST(OneSided, AQuietWaitsForEveryPutHoweverManyThereAre) {
  constexpr size_t kPiece = 70'000;
  VirtualJob job({});
  const std::vector<std::span<uint64_t>> windows = job.addWindow(kPiece * 200);
  uint64_t round = 0;
  // Bursts that each fit one batch would use up the connection's numbers for buffers.
  for (const size_t pieces : {200, 40, 40, 40, 40, 60, 60, 60, 60, 60, 1}) {
    const std::span source = windows[0].first(pieces * kPiece / sizeof(uint64_t));
    const bench::DataPattern pattern(0, 1, ++round);
    pattern.fill(source);
    for (size_t at = 0; at < pieces * kPiece; at += kPiece) put(job.device(0), 1, 0, at, 0, at, kPiece);
    signal(job.device(0), 1, 0, round);
    trigger::Fifo& fifo = job.device(0)->fifos[0];
    const uint64_t ticket = push(fifo, {trigger::header(trigger::Kind::kQuiet, 0), 0}, job.device(0)->fault);
    while (fifo.progress->quietUpTo < ticket) job.sweep();
    pattern.poison(source);
    while (job.device(1)->signals[0] != round) job.sweep();
    EXPECT_EQ(pattern.check(windows[1].first(source.size())).bytes, 0U);
  }
}

// One producer has claimed a slot and not yet filled it, while a later one has posted its put and ended.
TEST(OneSided, TheHostsSignalWaitsForAnEndedKernelsPut) {
  VirtualJob job({.timeout = 50ms});
  const std::vector<std::span<uint64_t>> windows = job.addWindow(64);
  braidDevice kernels = job.ranks[0].engine->forGpu();
  braidDevice lateKernel = kernels;
  ++kernels.fifos[0].head;
  windows[0][0] = 7;
  put(&kernels, 1, 0, 0, 0, 0, 8);
  signal(job.device(0), 1, 0, 1);
  for (int i = 0; i < 100; ++i) job.sweep();
  EXPECT_EQ(job.device(1)->signals[0], 0U);
  signal(&lateKernel, 1, 1, 1);
  while (job.device(1)->signals[0] == 0) job.sweep();
  EXPECT_EQ(windows[1][0], 7U);

  ++kernels.fifos[0].head;
  put(&kernels, 1, 0, 0, 0, 0, 8);
  signal(job.device(0), 1, 0, 2);
  EXPECT_THAT(job.failure(), HasSubstr("a kernel has stopped in the middle of a call"));
}

TEST(OneSided, InlinePutsOfAnySizeFitTheirBatches) {
  VirtualJob job({});
  const std::vector<std::span<uint64_t>> windows = job.addWindow(1 << 20);
  for (uint64_t round = 1; round <= 100; ++round) {
    bench::DataPattern(0, 1, round).fill(windows[0]);
    for (size_t at = 0, count = round; at < windows[0].size_bytes(); count += 7919) {
      const size_t bytes =
          std::min((1 + count % 4) * rma::kBatchBytes - count * round % 131, windows[0].size_bytes() - at);
      put(job.device(0), 1, 0, at, 0, at, bytes);
      signal(job.device(0), 1, 1, at += bytes);
    }
    signal(job.device(0), 1, 0, round);
    while (job.device(1)->signals[0] != round) job.sweep();
    ASSERT_EQ(bench::DataPattern(0, 1, round).check(windows[1]).bytes, 0U) << "round " << round;
  }
}

TEST(OneSided, ABadCallFromAKernelIsNamed) {
  const auto failureOf = [](const std::function<void(braidDevice*)>& misuse) {
    VirtualJob job({.pollPeriod = 1ms});
    job.addWindow(64);
    misuse(job.device(0));
    return job.failure();
  };
  EXPECT_THAT(failureOf([](auto* device) { put(device, 1, 0, 60, 0, 0, 8); }),
              AllOf(HasSubstr("8 bytes at 60 lie outside window 0"), HasSubstr("rank 1")));
  EXPECT_THAT(failureOf([](auto* device) { put(device, 1, 3, 0, 0, 0, 8); }), HasSubstr("window 3 is not registered"));
  EXPECT_THAT(failureOf([](auto* device) { put(device, 1, 0, uint64_t{1} << 36, 0, 0, 8); }), HasSubstr("of range"));
  EXPECT_THAT(failureOf([](auto* device) { put(device, 2, 0, 0, 0, 0, 8); }), HasSubstr("out of range"));
  EXPECT_THAT(failureOf([](auto* device) { signal(device, 1, 64, 1); }), HasSubstr("out of range"));
}

}  // namespace
}  // namespace braid::offload
