// The FIFO with the host's threads as producers, the ring of eager messages, and the binding of workers.
#include <gmock/gmock.h>
#include <sched.h>

#include <filesystem>
#include <fstream>

#include "collectives/offload/host_pages.h"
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

TEST(EagerRing, GivesMessagesWholeAcrossItsEndAndRefusesAMalformedOne) {
  std::vector<std::byte> ring(kRingBytes);
  RingWriter writer(ring.data());
  RingReader reader(ring.data());
  for (size_t size = 0; size <= kMostEagerBytes; size += 1021) {
    const std::vector bytes(size, static_cast<std::byte>(size));
    ASSERT_TRUE(writer.hasRoom(size, reader.emptied()));
    writer.write(bytes, size, true);
    ASSERT_TRUE(reader.read(writer.filled(), 1));
    EXPECT_EQ(reader.next()->bytes, bytes);
    reader.pop();
  }
  writer.write(std::span(ring).first(100), 0, true);
  EXPECT_THAT([&] { reader.read(writer.filled() - 1, 1); }, testing::ThrowsMessage<Error>(HasSubstr("malformed")));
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
