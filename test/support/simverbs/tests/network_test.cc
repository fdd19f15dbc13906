// The switches and the rate control of the virtual network.
#include <simnetwork.h>

#include <deque>
#include <set>

#include "harness.h"

namespace braid::sim {
namespace {

constexpr size_t kMegabyte = 1'000'000;
constexpr int kRoceV2Gid = 3;

// One write between two hosts.
struct Write {
  Write(const Port& from, const Port& to, size_t bytes, uint32_t flowLabel)
      : source(from, bytes),
        target(to, bytes),
        pair(from, to, {.gidIndex = kRoceV2Gid, .flowLabel = flowLabel}, {.gidIndex = kRoceV2Gid}) {
    // Marks at a prime distance, so that a misplaced packet shows.
    for (size_t at = 0; at < bytes; at += 251) source.bytes[at] = at / 251 % 255 + 1;
    EXPECT_EQ(pair.a.post({.list = {source.sge()}, .remote = target.remote()}), 0);
  }

  Buffer source;
  Buffer target;
  Pair pair;
};

struct Testbed {
  explicit Testbed(const NetworkOptions& options) : network(Network::make(options)) {
    for (int host = 0; host < options.hosts; ++host) {
      network->startProcess(std::array{NicId{host}});
      ports.emplace_back();
    }
  }

  Write& write(int from, int to, size_t bytes, uint32_t flowLabel = 0) {
    return writes.emplace_back(ports[from], ports[to], bytes, flowLabel);
  }

  Testbed& incast(size_t bytes) {
    for (size_t host = 1; host < ports.size(); ++host) write(host, 0, bytes);
    return *this;
  }

  // Returns the microseconds that all writes took, and checks their bytes.
  double finish() {
    const Nanoseconds start = network->clock();
    for (size_t left = writes.size(); left > 0;) {
      if (network->clock() - start > 100ms) throw std::runtime_error("a write never completed");
      network->advanceTo(network->clock() + 1us);
      for (Write& each : writes) {
        const std::optional<ibv_wc> completion = each.pair.a.poll(0s);
        if (!completion) continue;
        EXPECT_EQ(completion->status, IBV_WC_SUCCESS);
        EXPECT_TRUE(each.target.bytes == each.source.bytes);
        --left;
      }
    }
    writes.clear();
    return std::chrono::duration<double, std::micro>(network->clock() - start).count();
  }

  const NetworkStatistics& statistics() const { return network->statistics(); }

  std::unique_ptr<Network> network;
  std::deque<Port> ports;
  std::deque<Write> writes;
};

// With its headers, at 100 Gbit/s.
constexpr double kMicrosecondsForAMegabyte = 80.0 * (4096 + 82) / 4096;

TEST(Network, AWriteTakesItsSlowestLinksTime) {
  Testbed bed({.hosts = 2, .leaves = 2, .spines = 1});
  bed.write(0, 1, kMegabyte);
  EXPECT_NEAR(bed.finish(), kMicrosecondsForAMegabyte + 9.5, 1);  // four links each way
  bed.network->setRate(1, 0, 25e9);
  bed.write(0, 1, kMegabyte / 4);
  EXPECT_NEAR(bed.finish(), kMicrosecondsForAMegabyte + 9.5, 1);
  EXPECT_EQ(bed.statistics().bytesOverSpines, bed.statistics().bytesFromNics);
}

TEST(Network, AShortWriteTakesTurnsWithALongOne) {
  Testbed bed({.hosts = 3});
  bed.write(0, 1, kMegabyte);
  Write& brief = bed.write(0, 2, 8192);
  bed.network->advanceTo(7us);
  EXPECT_TRUE(brief.pair.a.poll(0s));
}

TEST(Network, TheFlowLabelChoosesTheSpine) {
  constexpr int kSpines = 4;
  Testbed bed({.hosts = 2, .leaves = 2, .spines = kSpines});
  const auto spineOf = [&](uint32_t flowLabel) {
    std::array<uint64_t, kSpines> before{};
    for (int spine = 0; spine < kSpines; ++spine) before[spine] = bed.network->bytesToSpine(0, spine);
    bed.write(0, 1, 10'000, flowLabel);
    bed.finish();
    int spine = 0;
    while (bed.network->bytesToSpine(0, spine) < before[spine] + 10'000) ++spine;
    return spine;
  };
  std::set<int> labelled;
  std::set<int> unlabelled;
  for (uint32_t label = 1; label <= 32; ++label) {
    labelled.insert(spineOf(label));
    unlabelled.insert(spineOf(0));
    EXPECT_EQ(spineOf(label), spineOf(label));
  }
  EXPECT_EQ(labelled.size(), kSpines);
  EXPECT_EQ(unlabelled.size(), kSpines);
}

TEST(Network, PausesLoseNothingAndHoldUpBystanders) {
  Testbed bed({.hosts = 6, .bufferBytes = kMegabyte, .dcqcn = {.enabled = false}});
  for (int host = 1; host <= 4; ++host) bed.write(host, 0, kMegabyte);
  Write& bystander = bed.write(1, 5, kMegabyte);
  bed.network->advanceTo(220us);  // with half of its NIC's rate, it would be done
  EXPECT_NE(bystander.target.bytes, bystander.source.bytes);
  EXPECT_NEAR(220 + bed.finish(), 4 * kMicrosecondsForAMegabyte, 20);
  EXPECT_GT(bed.statistics().pauses, 0U);
  EXPECT_EQ(bed.statistics().drops, 0U);
  EXPECT_LT(bed.network->takePeakQueueBytes({0}), kMegabyte / 2);
}

TEST(Network, DroppedPacketsAreSentAgain) {
  // The short writes lose their tails, which no later packet reveals.
  for (const size_t bytes : {kMegabyte, kMegabyte / 20}) {
    Testbed bed({.hosts = 5, .bufferBytes = 150'000, .pfc = false});
    const double time = bed.incast(bytes).finish();
    EXPECT_GT(bed.statistics().drops, 0U);
    EXPECT_EQ(bed.statistics().pauses, 0U);
    EXPECT_GT(time, 4 * kMicrosecondsForAMegabyte * bytes / kMegabyte);
  }
}

TEST(Network, MarksCutRatesAndRatesRecover) {
  const auto peakQueue = [](bool marks) {
    Testbed bed({.hosts = 3, .dcqcn = {.enabled = marks, .markFromBytes = 50'000, .markAllBytes = 200'000}});
    const double time = bed.incast(4 * kMegabyte).finish();
    EXPECT_EQ(bed.statistics().rateCuts > 0, marks);
    EXPECT_LT(time, 1.5 * 8 * kMicrosecondsForAMegabyte);
    return bed.network->takePeakQueueBytes({0});
  };
  EXPECT_LT(peakQueue(true), peakQueue(false) / 4);
}

TEST(Network, BackgroundFlowsTakeTheirShare) {
  Testbed bed({.hosts = 2, .leaves = 2, .spines = 1, .dcqcn = {.enabled = false}});
  bed.network->addBackground(0, 0, 1, 50e9);
  bed.write(0, 1, 2 * kMegabyte);
  EXPECT_NEAR(bed.finish(), 3 * kMicrosecondsForAMegabyte + 9.5, 20);
}

TEST(Network, AHollowWriteCopiesNothing) {
  Testbed bed({});
  Write& hollow = bed.write(0, 1, 10'000);
  bed.network->setHollow(std::as_bytes(std::span(hollow.target.bytes)));
  bed.network->advanceTo(10us);
  EXPECT_TRUE(hollow.pair.a.poll(0s));
  EXPECT_EQ(hollow.target.written(), 0U);
}

TEST(Network, ASeedRepeatsExactly) {
  const auto run = [](uint64_t seed) {
    Testbed bed({.seed = seed, .hosts = 4, .leaves = 2, .spines = 2, .dcqcn = {.markFromBytes = 10'000}});
    const double time = bed.incast(kMegabyte).finish();
    return std::tuple(time, bed.statistics().marks, bed.network->takePeakQueueBytes({0}));
  };
  EXPECT_EQ(run(1), run(1));
  EXPECT_NE(run(1), run(2));
}

TEST(Network, RefusesWhatItCannotModel) {
  EXPECT_THROW(Network::make({.hosts = 251}), std::invalid_argument);
  const auto network = Network::make({});
  EXPECT_THROW(Network::make({}), std::invalid_argument);
  EXPECT_THROW(network->setRate(NicId{2}, 1e9), std::runtime_error);
}

}  // namespace
}  // namespace braid::sim
