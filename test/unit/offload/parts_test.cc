// The FIFO with the host's threads as producers, the reader of packets, and the binding of workers.
#include <gmock/gmock.h>
#include <sched.h>

#include <filesystem>
#include <fstream>

#include "collectives/offload/proxy_threads.h"
#include "tally.h"

namespace braid::offload {
namespace {

using testing::HasSubstr;

TEST(Fifo, GivesEachProducersTriggersOnceAndInOrder) {
  constexpr uint64_t kEach = 2000;
  HostPages pages;
  TriggerQueue queue(pages, 4);
  trigger::Fifo fifo = queue.producersEnd();
  const uint64_t fault = 0;
  std::vector<std::jthread> producers(6);
  for (uint64_t producer = 0; producer < producers.size(); ++producer) {
    producers[producer] = std::jthread([&, producer] {
      for (uint64_t i = 0; i < kEach; ++i) trigger::push(fifo, {producer, i}, &fault);
    });
  }
  const TriggerTally tally = consume(queue, producers.size(), kEach, 1000);
  EXPECT_EQ(tally.wrong, 0U);
  EXPECT_EQ(tally.timesFull, 12U);
}

TEST(Fifo, HidesHalfATriggerAndFreesAProducerOnAFault) {
  HostPages pages;
  TriggerQueue queue(pages, 1);
  trigger::Fifo fifo = queue.producersEnd();
  fifo.slots[0].first = trigger::kLapBit;
  EXPECT_FALSE(queue.peek());

  const uint64_t fault = kFailed;
  for (uint64_t i = 1; i <= 3; ++i) trigger::push(fifo, {i, i}, &fault);
  EXPECT_EQ(queue.peek().value_or(trigger::Trigger{}).second, 1U);
}

// Delivers one packet. Then a payload comes, and its flush ends, when the test says so.
class ScriptedNetwork final : public OffloadNetwork {
 public:
  void* listen(int /*peer*/, Handle& /*handle*/) override { return this; }
  void* connect(int /*peer*/, Handle& /*handle*/) override { return this; }
  void* accept(void* /*listener*/) override { return this; }
  void closeListener(void* /*listener*/) noexcept override {}
  void close(void* /*connection*/, bool /*sends*/) noexcept override {}
  void* registerMemory(void* /*connection*/, const BufferRange& /*region*/) override { return this; }
  void deregisterMemory(void* /*connection*/, void* /*registration*/) noexcept override {}
  void* send(void* /*connection*/, const Buffer& /*message*/) override { return nullptr; }
  void* flush(void* /*connection*/, const Buffer& /*arrived*/) override { return &flushed; }
  std::optional<size_t> test(void* request) override { return *static_cast<std::optional<size_t>*>(request); }

  void* receive(void* /*connection*/, const Buffer& room) override {
    if (room.tag == kPayloadTag) return &payloadBytes;
    if (packetBytes_) return nullptr;
    std::ranges::copy(packet, room.data);
    return &(packetBytes_ = packet.size());
  }

  std::span<const std::byte> packet;
  std::optional<size_t> payloadBytes;
  std::optional<size_t> flushed;

 private:
  std::optional<size_t> packetBytes_;
};

struct LoneRxChannel {
  explicit LoneRxChannel(std::vector<WireRecord> given, bool onGpu = false) : records(std::move(given)) {
    network.packet = std::as_bytes(std::span(records));
    windows.add(0, {memory.data(), memory.size()}, {{memory.size(), onGpu}});
  }

  std::string failure() {
    try {
      rx.advance();
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  }

  std::vector<WireRecord> records;
  std::array<std::byte, 64> memory{};
  std::array<uint64_t, trigger::kWordsForRank> words{};
  ScriptedNetwork network;
  HostPages pages;
  Mesh mesh{network, 1};
  WindowTable windows{mesh};
  RxChannel rx{mesh, windows, pages, words.data(), 0, 0};
};

TEST(RxChannel, HoldsASignalUntilItsDataIsFlushedToTheGpu) {
  LoneRxChannel lone({{WireRecord::Kind::kRts, 0, 0, 64, 0},
                      {WireRecord::Kind::kSignal, 0, 1, 0, 7},
                      {WireRecord::Kind::kPromptSignal, 0, 2, 0, 9}},
                     true);
  lone.rx.advance();
  EXPECT_EQ(lone.words[2], 9U);
  lone.network.payloadBytes = 64;
  for (int i = 0; i < 3; ++i) lone.rx.advance();
  EXPECT_EQ(lone.words[1], 0U);
  lone.network.flushed = 0;
  lone.rx.advance();
  EXPECT_EQ(lone.words[1], 7U);
}

TEST(RxChannel, RefusesWhatWouldWriteOutOfPlace) {
  using Kind = WireRecord::Kind;
  EXPECT_THAT(LoneRxChannel({{Kind::kRts, 0, 0, 8, 57}}).failure(), HasSubstr("outside window 0"));
  EXPECT_THAT(LoneRxChannel({{Kind::kInlinePut, 0, 0, 8, UINT64_MAX - 3}, {}}).failure(),
              HasSubstr("outside window 0"));
  EXPECT_THAT(LoneRxChannel({{Kind::kRts, 200, 0, 8, 0}}).failure(), HasSubstr("window 200 is not registered"));
  EXPECT_THAT(LoneRxChannel({{Kind::kInlinePut, 0, 0, 17, 0}, {}}).failure(), HasSubstr("malformed"));
  EXPECT_THAT(LoneRxChannel({{Kind::kInlinePut, 0, 0, 16, 0}, {}}, true).failure(), HasSubstr("malformed"));
  EXPECT_THAT(LoneRxChannel({{Kind::kSignal, 0, trigger::kWordsForRank, 0, 1}}).failure(), HasSubstr("malformed"));
  EXPECT_THAT(LoneRxChannel({{Kind::kEager, 0, WireRecord::kEndsCall, 17, 0}, {}}).failure(), HasSubstr("malformed"));

  LoneRxChannel cutShort({{Kind::kRts, 0, 0, 64, 0}});
  cutShort.network.payloadBytes = 63;
  EXPECT_THAT(cutShort.failure(), HasSubstr("malformed"));
}

TEST(ProxyThreads, BindsAThreadToTheCoresOfItsNicThatItMayUse) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  if (CPU_COUNT(&allowed) < 2) GTEST_SKIP() << "needs two cores";
  int first = 0;
  while (!CPU_ISSET(first, &allowed)) ++first;
  std::string nic = testing::TempDir() + "nic-XXXXXX";
  ASSERT_NE(mkdtemp(nic.data()), nullptr);

  const auto coresAfter = [&](const std::string& list) {
    std::ofstream(nic + "/local_cpulist") << list << '\n';
    cpu_set_t bound;
    std::jthread([&] {
      bindNear(nic);
      sched_getaffinity(0, sizeof bound, &bound);
    }).join();
    return CPU_COUNT(&bound);
  };
  EXPECT_EQ(coresAfter(text("0-{},1020-5000", first)), 1);
  EXPECT_EQ(coresAfter(text("{}", first)), 1);
  EXPECT_EQ(coresAfter("1023"), CPU_COUNT(&allowed));
  std::filesystem::remove_all(nic);
}

}  // namespace
}  // namespace braid::offload
