// Real engines on the virtual network.
#include <gtest/gtest.h>

#include <cstring>
#include <numeric>

#include "bounds.h"
#include "common/limits.h"
#include "healthy.h"
#include "random_traffic.h"
#include "seeded.h"

namespace braid::fabric {
namespace {

using namespace std::chrono_literals;

const SettingChoices kSettings{
    {"BRAID_LANES", {"1", "2", "4", "8"}},
    {"BRAID_WEIGHTS", {"measured", "nominal", "equal"}},
    {"BRAID_BORROW", {"auto", "off", "near", "all"}},
    {"BRAID_GROUPS", {"auto", "off", "1", "2"}},
    {"BRAID_SPRAY", {"off", "on"}},
    {"BRAID_REPATH", {"off", "on"}},
    {"BRAID_SLICING", {"off", "on"}},
    {"BRAID_BATCH", {"1", "2", "32"}},
    {"BRAID_REGISTRATION_CACHE", {"off", "on"}},
    {"NCCL_IB_ADAPTIVE_ROUTING", {"0", "1"}},
    {"NCCL_IB_USE_INLINE", {"0", "1"}},
};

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

// One NIC at a time loses its link or its packets, for up to 300 ms, and a few times in all.
class Outages {
 public:
  Outages(Cluster& cluster, const sim::NetworkOptions& options, int count)
      : cluster_(cluster), options_(options), left_(count) {}

  void advance(Random& random) {
    sim::Network& network = cluster_.network();
    if (end_ && cluster_.now() >= *end_) {
      network.setLink(nic_, true);
      network.setLoss(nic_, false, false);
      end_.reset();
    }
    if (end_ || left_ == 0 || !random.oneIn(30)) return;
    --left_;
    end_ = cluster_.now() + Nanoseconds(random.below(300'000'000));
    nic_ = {static_cast<int>(random.below(options_.hosts)), static_cast<int>(random.below(options_.nicsPerHost))};
    const size_t kind = random.below(4);
    network.setLink(nic_, kind != 0);
    network.setLoss(nic_, (kind & 1) != 0, (kind & 2) != 0);
  }

 private:
  Cluster& cluster_;
  const sim::NetworkOptions& options_;
  int left_;
  sim::NicId nic_;
  std::optional<Nanoseconds> end_;
};

// Returns the virtual time at its end, and the bytes that took one of the spines.
std::pair<int64_t, uint64_t> runRandomJob(uint64_t seed, int faults = 0) {
  Random random(seed);
  const sim::NetworkOptions options = drawNetwork(random, seed);
  const Placement placement = drawPlacement(random, options);
  const Side side = braidSide(drawSettings(random, kSettings), /*verbose=*/false);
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
  Outages outages(cluster, options, faults);
  while (!traffic->finished()) {
    outages.advance(random);
    cluster.sweep(visit);
    cluster.requireProgress([&] { return traffic->describeWaits(); });
    if (random.oneIn(100)) changeALink(random, cluster.network(), options);
  }
  cluster.network().advanceTo(cluster.now() + 100ms);
  traffic->requireNoStrayWrite();
  return {cluster.now().count(), cluster.network().bytesToSpine(0, 0)};
}

TEST(RandomJobs, FinishWithEveryByteInPlace) {
  const uint64_t first = numberFrom("FABRIC_FIRST_SEED", 1);
  for (uint64_t seed = first; seed < first + seedsFrom("FABRIC_SEEDS", FABRIC_SEEDS); ++seed) {
    ASSERT_NO_THROW(runRandomJob(seed)) << "repeat with FABRIC_SEEDS=1 FABRIC_FIRST_SEED=" << seed;
  }
}

TEST(RandomJobs, DoSoThroughOutages) {
  const uint64_t first = numberFrom("FABRIC_FIRST_SEED", 1);
  for (uint64_t seed = first; seed < first + seedsFrom("FABRIC_SEEDS", FABRIC_SEEDS / 3); ++seed) {
    ASSERT_NO_THROW(runRandomJob(seed, /*faults=*/2)) << "repeat with FABRIC_SEEDS=1 FABRIC_FIRST_SEED=" << seed;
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

// Every other rank streams real payload to rank 0.
class Funnel {
 public:
  Funnel(const sim::NetworkOptions& options, const Placement& placement, const Variables& variables, size_t window = 8)
      : window_(window),
        source_(2 * kMessageBytes / sizeof(uint32_t)),
        flows_(placement.seats.size() - 1),
        cluster_(options, placement, braidSide(variables, /*verbose=*/false), 4us) {
    std::iota(source_.begin(), source_.end(), 0);
    std::vector<Link> links;
    for (int rank = 1; rank < cluster_.size(); ++rank) links.push_back({rank, 0, 0});
    cluster_.plugin(0).expect(cluster_.size() - 1);
    cluster_.connect(links);
    for (const Link& link : links) {
      Flow& flow = flows_[link.from - 1];
      flow.slots.resize(window * kMessageBytes);
      flow.out = {link.sender, cluster_.plugin(link.from).registerMemory(link.sender, source())};
      flow.in = {link.receiver, cluster_.plugin(0).registerMemory(link.receiver, flow.slots)};
    }
  }

  sim::Network& network() { return cluster_.network(); }
  // Of the first sender.
  const sim::Counters& counters(int nic) { return *cluster_.plugin(1).counters.at(nic); }

  // From each sender. Throws on a wrong byte.
  void carry(size_t mebibytes) {
    messages_ += (mebibytes << 20) / kMessageBytes;
    const auto finished = [&](const Flow& flow) { return flow.out.done == messages_ && flow.in.done == messages_; };
    while (!std::all_of(flows_.begin(), flows_.end(), finished)) {
      cluster_.sweep([&](int rank) {
        cluster_.step(rank);
        if (rank != 0) return send(cluster_.plugin(rank), flows_[rank - 1].out);
        for (Flow& flow : flows_) receive(cluster_.plugin(0), flow);
      });
      cluster_.requireProgress([] { return ""; });
    }
  }

 private:
  static constexpr size_t kMessageBytes = 128 << 10;

  struct End {
    void* connection = nullptr;
    void* memory = nullptr;
    std::deque<void*> requests;
    size_t done = 0;

    size_t posted() const { return done + requests.size(); }
  };

  struct Flow {
    std::byte* slot(size_t message) { return &slots[message * kMessageBytes % slots.size()]; }

    End out;
    End in;
    std::vector<std::byte> slots;
  };

  std::span<std::byte> source() { return std::as_writable_bytes(std::span(source_)); }
  std::byte* content(size_t message) { return &source()[message * sizeof(uint32_t) % kMessageBytes]; }
  bool mayPost(const End& end) const { return end.posted() < messages_ && end.requests.size() < window_; }

  bool reap(Plugin& plugin, End& end) {
    std::array<int, Plugin::kLargestGroup> sizes{};
    if (end.requests.empty() || !plugin.test(end.requests.front(), sizes)) return false;
    end.requests.pop_front();
    ++end.done;
    cluster_.noteProgress();
    return true;
  }

  void send(Plugin& plugin, End& end) {
    if (mayPost(end)) {
      void* const request = plugin.send(end.connection, {content(end.posted()), kMessageBytes, 0, end.memory});
      if (request != nullptr) end.requests.push_back(request);
    }
    reap(plugin, end);
  }

  void receive(Plugin& plugin, Flow& flow) {
    End& end = flow.in;
    if (mayPost(end)) {
      const Buffer buffer{flow.slot(end.posted()), kMessageBytes, 0, end.memory};
      if (void* const request = plugin.receive(end.connection, {&buffer, 1})) end.requests.push_back(request);
    }
    if (reap(plugin, end) && std::memcmp(flow.slot(end.done - 1), content(end.done - 1), kMessageBytes) != 0) {
      throw std::runtime_error("message " + std::to_string(end.done - 1) + " has a wrong byte");
    }
  }

  const size_t window_;  // messages in flight on a connection
  std::vector<uint32_t> source_;
  std::vector<Flow> flows_;
  Cluster cluster_;  // after the buffers, which outlive the engines
  size_t messages_ = 0;
};

// The sender's counters, after a spine that some of its four lanes cross has become slow.
sim::Counters countAroundSlowSpine(const char* repath, size_t window = Plugin::kMostRequests) {
  const sim::NetworkOptions options{.hosts = 2, .leaves = 2, .spines = 4, .train = 4};
  Funnel funnel(options, {{{0}, {1}}}, {{"BRAID_LANES", "4"}, {"BRAID_REPATH", repath}}, window);
  funnel.carry(48);  // so that the rail is at rest
  EXPECT_EQ(funnel.counters(0).qpsTotal, 4U) << "a healthy lane was replaced";

  std::vector<int> used;
  for (int spine = 0; spine < options.spines; ++spine) {
    if (funnel.network().bytesToSpine(1, spine) > 1 << 20) used.push_back(spine);
  }
  EXPECT_GT(used.size(), 1U) << "all lanes take one path; choose another seed";
  funnel.network().setRate(1, used.at(0), options.bitsPerSecond / 20);
  for (int round = 0; round < 8; ++round) funnel.carry(16);
  return funnel.counters(0);
}

TEST(Repathing, ReplacesALaneOnASlowSpine) {
  const sim::Counters counters = countAroundSlowSpine("on");
  EXPECT_GT(counters.qpsTotal, 4U);
  EXPECT_LE(counters.qpsLive, kMaxLanesPerRoute);
  EXPECT_NE(counters.lastFlowLabel, 0U);
}

// The slow lane then stalls the whole window, and the sender falls idle after each.
TEST(Repathing, ReplacesALaneWithFewMessagesInFlight) { EXPECT_GT(countAroundSlowSpine("on", 8).qpsTotal, 4U); }

TEST(Repathing, CanBeTurnedOff) {
  const sim::Counters counters = countAroundSlowSpine("off");
  EXPECT_EQ(counters.qpsTotal, 4U);
  EXPECT_EQ(counters.lastFlowLabel, 0U);
}

TEST(Standby, AFarNicCarriesPayloadOnlyOnceThePrimaryIsSlow) {
  const sim::NetworkOptions options{.hosts = 2, .nicsPerHost = 2, .train = 4};
  Funnel funnel(options, {.seats = {{0, {0, 1}}, {1, {0, 1}}}, .nicsPerRootPort = 1}, {{"BRAID_BORROW", "auto"}});
  funnel.carry(32);
  EXPECT_LE(funnel.counters(1).bytesWritten, options.mtu) << "the probe of the spare lane";
  EXPECT_LE(funnel.counters(1).qpsTotal, 1U);

  funnel.network().setRate(sim::NicId{1, 0}, options.bitsPerSecond / 10);
  funnel.carry(64);
  const uint64_t before = funnel.counters(1).bytesWritten;
  funnel.carry(16);
  EXPECT_GT(funnel.counters(1).bytesWritten - before, 8U << 20);
}

TEST(Incast, GroupsCutThePeakQueueToUnderHalf) {
  const auto peakWith = [](const Variables& variables) {
    const sim::NetworkOptions options{.hosts = 9, .train = 4};
    Placement placement;
    for (int host = 0; host < options.hosts; ++host) placement.seats.push_back({host});
    Funnel funnel(options, placement, variables);
    funnel.carry(4);
    return funnel.network().takePeakQueueBytes({});
  };
  EXPECT_LT(peakWith({}), peakWith({{"BRAID_GROUPS", "off"}}) / 2);
}

// Stock rings a doorbell for each send and for each receive.
void expectNoDeparture(const Setup& setup, Nanoseconds time) {
  Cluster cluster(setup.network, setup.placement, braidSide({}, /*verbose=*/false), setup.pollPeriod);
  Job job(cluster, setup.workload);
  for (const Nanoseconds end = cluster.now() + 15ms; cluster.now() < end;)
    job.run(1);  // the spares open in the background
  const auto requests = [&] {
    uint64_t sum = 0;
    for (int rank = 0; rank < cluster.size(); ++rank) sum += job.proxy(rank).messagesDone();
    return static_cast<double>(sum);
  };
  const Tally before = cluster.tally();
  const double requestsBefore = requests();
  for (const Nanoseconds end = cluster.now() + time; cluster.now() < end;) job.run(1);
  const Tally after = cluster.tally();
  EXPECT_LE(static_cast<double>(after.doorbells - before.doorbells), 1.001 * (requests() - requestsBefore));
  EXPECT_LE(after.bytesAway, before.bytesAway + after.bytes / 1000);
  EXPECT_EQ(after.warnings, 0U);
}

// Each has two NICs behind one PCIe switch, of which NCCL has chosen the first.
Setup soundHosts(int hosts, Nanoseconds loop) {
  Setup setup{.network = {.hosts = hosts, .nicsPerHost = 2, .train = 4, .costs = sim::CallCosts::usual()},
              .pollPeriod = loop};
  for (int host = 0; host < hosts; ++host) setup.placement.seats.push_back({host, {0, 1}});
  return setup;
}

TEST(Healthy, ASlowPcieLinkStartsNoSpraying) {
  auto setup = soundHosts(6, 10us);
  setup.network.pcieBitsPerSecond = 50e9;
  setup.workload.transfers = allToAll(6, 1, 4 << 20);
  expectNoDeparture(setup, 40ms);
}

// Few channels among many peers take them in batches, so a connection meets now many others on its rail and now few.
TEST(Healthy, NorDoLanesWhoseTurnsComeAtBusyTimes) {
  expectNoDeparture(drawHealthyCluster(160, Load::kLarge).setup, 50ms);
}

TEST(Healthy, TrafficThatWaitsForRoundTripsBorrowsNoNic) {
  auto setup = soundHosts(2, 50us);
  setAllReduce(setup.workload, Algorithm::kRing, Protocol::kLl, 2, 1, 256 << 10);
  expectNoDeparture(setup, 100ms);
}

TEST(Healthy, ATreeNeedsNoCredit) {
  auto setup = soundHosts(7, 20us);
  setup.workload.gpu = {1e9, 2us};
  setAllReduce(setup.workload, Algorithm::kTree, Protocol::kSimple, 7, 1, 1 << 20);
  expectNoDeparture(setup, 20ms);
}

TEST(Workloads, ARingWaitsForEachOfItsSteps) {
  auto setup = soundHosts(4, 2us);
  setup.workload.gpu.stepLatency = 100us;
  setAllReduce(setup.workload, Algorithm::kRing, Protocol::kLl, 4, 1, 16 << 10);
  Cluster cluster(setup.network, setup.placement, braidSide({}, /*verbose=*/false), setup.pollPeriod);
  Job job(cluster, setup.workload);
  EXPECT_GT(job.run(1).back(), 6 * 102us) << "six steps, each on the GPU and then on two links";
  EXPECT_EQ(job.proxy(0).bytesReceived(), 2 * (16U << 10) * 6 / 4) << "LL's flags double the payload";
}

TEST(Workloads, TheCostOfCallsSlowsAProxy) {
  const auto timeWith = [](sim::CallCosts costs) {
    Cluster cluster({.costs = costs}, {{{0}, {1}}}, braidSide({}, /*verbose=*/false), 2us);
    return Job(cluster, {.transfers = {{0, 1, 64, 1}}, .sources = 8}).run(1).back();
  };
  EXPECT_GT(timeWith({.doorbell = 50us}), timeWith({}) + 40us);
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
