// Real engines on the virtual network.
#include <gtest/gtest.h>

#include <numeric>

#include "bounds.h"
#include "random_traffic.h"

namespace braid::fabric {
namespace {

using namespace std::chrono_literals;

// A run sets each of these, for all its ranks, with a chance of one in three.
const std::vector<std::pair<std::string, std::vector<std::string>>> kSettings{
    {"BRAID_LANES", {"1", "2", "4", "8"}},
    {"BRAID_WEIGHTS", {"measured", "nominal", "equal"}},
    {"BRAID_BORROW", {"auto", "off", "near", "all"}},
    {"BRAID_GROUPS", {"auto", "off", "1", "2"}},
    {"BRAID_REPATH", {"off", "on"}},
    {"BRAID_SLICING", {"off", "on"}},
    {"BRAID_BATCH", {"1", "2", "32"}},
    {"BRAID_REGISTRATION_CACHE", {"off", "on"}},
    {"NCCL_IB_ADAPTIVE_ROUTING", {"0", "1"}},
    {"NCCL_IB_USE_INLINE", {"0", "1"}},
};

Variables drawSettings(Random& random) {
  Variables variables;
  for (const auto& [name, values] : kSettings) {
    if (random.oneIn(3)) variables[name] = values[random.below(values.size())];
  }
  return variables;
}

sim::NetworkOptions drawNetwork(Random& random, uint64_t seed) {
  const auto between = [&](int least, int most) { return static_cast<int>(random.between(least, most)); };
  sim::NetworkOptions network{.seed = seed,
                              .hosts = between(2, 8),
                              .nicsPerHost = between(1, 3),
                              .leaves = between(1, 2),
                              .spines = between(1, 3),
                              .wiredByRail = random.oneIn(4),
                              .bitsPerSecond = random.oneIn(2) ? 100e9 : 10e9,
                              .train = 4,
                              .pfc = !random.oneIn(3)};
  if (random.oneIn(2)) network.bufferBytes = 1 << 20;
  return network;
}

Placement drawPlacement(Random& random, const sim::NetworkOptions& network) {
  std::vector<int> nics(network.nicsPerHost);
  std::iota(nics.begin(), nics.end(), 0);
  Placement placement{.nicsPerRootPort = static_cast<int>(random.between(1, 4))};
  for (int host = 0; host < network.hosts; ++host) {
    for (size_t left = random.between(1, 2); left > 0; --left) {
      placement.seats.push_back({host, nics, random.oneIn(2) ? nics : std::vector{nics[random.below(nics.size())]}});
    }
  }
  return placement;
}

void changeALink(Random& random, sim::Network& network, const sim::NetworkOptions& options) {
  const auto below = [&](int bound) { return static_cast<int>(random.below(bound)); };
  const double rate = options.bitsPerSecond / (random.oneIn(2) ? 1 : 2 << below(5));
  if (random.oneIn(2)) {
    network.setRate(sim::NicId{below(options.hosts), below(options.nicsPerHost)}, rate);
  } else {
    const int leaf = below(options.leaves);
    network.setRate(leaf, below(options.spines), rate);
  }
}

// Returns the virtual time at its end, and the bytes that took one of the spines.
std::pair<int64_t, uint64_t> runRandomJob(uint64_t seed) {
  Random random(seed);
  const sim::NetworkOptions options = drawNetwork(random, seed);
  const Placement placement = drawPlacement(random, options);
  const Side side = braidSide(drawSettings(random), /*verbose=*/false);
  std::optional<RandomTraffic> traffic;  // its buffers outlive the engines
  Cluster cluster(options, placement, side, std::chrono::microseconds(random.between(10, 50)));
  traffic.emplace(cluster, random);

  // A rank that pauses makes no calls. One that is stopped loses its background thread too.
  struct Pause {
    Nanoseconds end{};
    bool stopped = false;
  };
  std::vector<Pause> pauses(cluster.size());
  const auto visit = [&](int rank) {
    Pause& pause = pauses[rank];
    if (cluster.now() >= pause.end || !pause.stopped) cluster.step(rank);
    if (cluster.now() < pause.end) return;
    traffic->visit(rank);
    if (!random.oneIn(300)) return;
    pause = {cluster.now() + Nanoseconds(random.below(random.oneIn(8) ? 30'000'000 : 1'000'000)), random.oneIn(2)};
  };
  while (!traffic->finished()) {
    cluster.sweep(visit);
    cluster.requireProgress([&] { return traffic->describeWaits(); });
    if (random.oneIn(100)) changeALink(random, cluster.network(), options);
  }
  cluster.network().advanceTo(cluster.now() + 100ms);
  traffic->requireNoStrayWrite();
  return {cluster.now().count(), cluster.network().bytesToSpine(0, 0)};
}

uint64_t numberFrom(const char* variable, uint64_t usual) {
  const char* const value = std::getenv(variable);
  return value != nullptr ? std::stoull(value) : usual;
}

TEST(RandomJobs, FinishWithEveryByteInPlace) {
  const uint64_t first = numberFrom("FABRIC_FIRST_SEED", 1);
  for (uint64_t seed = first; seed < first + numberFrom("FABRIC_SEEDS", FABRIC_SEEDS); ++seed) {
    ASSERT_NO_THROW(runRandomJob(seed)) << "repeat with FABRIC_SEEDS=1 FABRIC_FIRST_SEED=" << seed;
  }
}

TEST(RandomJobs, RepeatExactly) {
  // One with a choice of spines, so that the hashes matter.
  uint64_t seed = 1;
  for (;; ++seed) {
    Random random(seed);
    const sim::NetworkOptions network = drawNetwork(random, seed);
    if (network.leaves > 1 && network.spines > 1 && !network.wiredByRail) break;
  }
  EXPECT_EQ(runRandomJob(seed), runRandomJob(seed));
}

struct TwoHosts : testing::Test {
  sim::NetworkOptions options{.hosts = 2};
  Placement placement{{{0}, {1}}};
  Cluster cluster{options, placement, braidSide({}, /*verbose=*/false), 2us};
};

TEST_F(TwoHosts, AnExchangeComesNearItsBound) {
  Job job(cluster, {{{0, 1, 8 << 20, 1}, {1, 0, 8 << 20, 1}}});
  const double share = capacityBound(options, placement, job.streams(), 0) * 2 / seconds(job.run(2).back());
  EXPECT_GT(share, 0.85);
  EXPECT_LT(share, 1);
  EXPECT_EQ(job.proxy(1).bytesReceived(), 16U << 20);
}

TEST_F(TwoHosts, ADeadlockNamesWhoWaitsForWhom) {
  Job job(cluster, {.transfers = {{0, 1, 1024, 1}}, .delays = {{0, 1h}}});
  job.start(1);
  cluster.network().advanceTo(cluster.now() + 4990ms);
  try {
    job.runUntil(cluster.now() + 1s);
    FAIL();
  } catch (const std::runtime_error& error) {
    EXPECT_TRUE(std::string_view(error.what()).ends_with("rank 1 has 1 iterations left; receiving from rank 0"));
  }
}

TEST(Bounds, ALaterBatchWaitsForTheStraggler) {
  // A byte takes a second.
  const sim::NetworkOptions network{.bitsPerSecond = 8, .headerBytes = 0};
  const auto bound = [&](int secondBatch) {
    const std::vector<Stream> streams{{1, 0, 0, 0, 2}, {2, 0, 0, secondBatch, 3}, {2, 3, 0, secondBatch, 4}};
    return orderBound(network, streams, {{1, 10s}});
  };
  EXPECT_DOUBLE_EQ(bound(0), 10 + 2);
  EXPECT_DOUBLE_EQ(bound(1), 10 + 2 + 3);
}

}  // namespace
}  // namespace braid::fabric
