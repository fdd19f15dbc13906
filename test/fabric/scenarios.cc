#include "scenarios.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <numeric>

#include "bounds.h"
#include "common/text.h"
#include "healthy.h"
#include "random.h"

namespace braid::fabric {
namespace {

using namespace std::chrono_literals;
using enum Figure::Better;

constexpr size_t kMiB = 1 << 20;
constexpr int kHosts = 16;
constexpr int kSpines = 8;
constexpr int kGpus = 8;
constexpr double kSlowShare = 0.25;

double percent(uint64_t part, uint64_t whole) { return 100 * static_cast<double>(part) / static_cast<double>(whole); }

std::vector<int> upTo(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Setup twoLeaves(const Trial& trial) {
  Setup setup = trial.setup(kHosts);
  setup.network.leaves = 2;
  setup.network.spines = kSpines;
  return setup;
}

double boundOf(Trial& trial, const Setup& setup, double lostUplinks = 0) {
  return capacityBound(setup.network, setup.placement, trial.job().streams(), lostUplinks);
}

void measureThroughput(Trial& trial, double bound) {
  trial.warmUp(bound);
  trial.measure(bound);
}

void incast(Trial& trial, int receivers) {
  Setup setup = trial.setup(kHosts);
  setup.placement.seats.insert(setup.placement.seats.begin(), receivers - 1, Seat{});
  const Rounds rounds(kHosts);
  for (int host = 1; host < kHosts; ++host) {
    for (const int to : upTo(receivers)) {
      setup.workload.transfers.push_back(
          {receivers - 1 + host, to, trial.peerBytes(4 * kMiB), rounds.between(host, 0)});
    }
  }
  trial.build(setup);
  const auto takePeak = [&] { return static_cast<double>(trial.cluster().network().takePeakQueueBytes({})) / 1e3; };
  const double bound = boundOf(trial, setup);
  trial.warmUp(bound);
  const double warmUpPeak = takePeak();
  trial.measure(bound);
  const double timedPeak = takePeak();
  trial.report("peak queue", "kB", kLower, std::max(warmUpPeak, timedPeak));
  trial.report("peak queue after warm-up", "kB", kLower, timedPeak);
}

void allToAllShared(Trial& trial) {
  Setup setup = trial.setup(4, kGpus);
  setup.workload.transfers = allToAll(4, kGpus, trial.peerBytes(kMiB));
  trial.build(setup);
  measureThroughput(trial, boundOf(trial, setup));
  uint64_t peak = 0;
  for (const int host : upTo(4)) peak = std::max(peak, trial.cluster().network().takePeakQueueBytes({host}));
  trial.report("peak queue", "kB", kLower, static_cast<double>(peak) / 1e3);
}

std::vector<Transfer> allToAllOverLeaves(const Trial& trial) { return allToAll(kHosts, 1, trial.peerBytes(4 * kMiB)); }

std::vector<Transfer> permutation(const Trial& trial) {
  constexpr int kPerLeaf = kHosts / 2;
  Random random(trial.options.network.seed);
  const Rounds rounds(kHosts);
  std::vector<Transfer> transfers;
  for (const int leaf : {0, 1}) {
    for (const int target : random.permutation(kPerLeaf)) {
      const int from = static_cast<int>(transfers.size());
      const int to = (1 - leaf) * kPerLeaf + target;
      transfers.push_back({from, to, trial.peerBytes(32 * kMiB), rounds.between(from, to)});
    }
  }
  return transfers;
}

enum class Spines { kHealthy, kOneSlow, kBusy };

void overSpines(Trial& trial, std::vector<Transfer> transfers, Spines spines) {
  Setup setup = twoLeaves(trial);
  setup.workload.transfers = std::move(transfers);
  trial.build(setup);
  sim::Network& network = trial.cluster().network();
  const double rate = setup.network.bitsPerSecond;
  double lostUplinks = 0;
  if (spines == Spines::kOneSlow) {
    network.setRate(0, 0, kSlowShare * rate);
    lostUplinks = 1 - kSlowShare;
  }
  for (int spine = 0; spines == Spines::kBusy && spine < kSpines / 2; ++spine) {
    for (const int leaf : {0, 1}) network.addBackground(leaf, spine, 1 - leaf, rate / 2);
    lostUplinks += 0.5;
  }
  measureThroughput(trial, boundOf(trial, setup, lostUplinks));
}

// Rank r of each host has NIC r, which is on leaf r.
Setup wiredByRail(const Trial& trial, int hosts, int nics) {
  Setup setup = trial.setup(hosts, nics);
  setup.network.nicsPerHost = setup.network.leaves = nics;
  setup.network.spines = kSpines;
  setup.network.wiredByRail = true;
  for (const int rank : upTo(hosts * nics)) setup.placement.seats[rank] = {rank / nics, upTo(nics), {rank % nics}};
  return setup;
}

void measureOnRails(Trial& trial, const Setup& setup) {
  measureThroughput(trial, boundOf(trial, setup));
  const Tally tally = trial.cluster().tally();
  const sim::NetworkStatistics& statistics = trial.cluster().network().statistics();
  trial.report("over a spine", "% of bytes", kLower, percent(statistics.bytesOverSpines, statistics.bytesFromNics));
  trial.report("on another NIC", "% of bytes", kLower, percent(tally.bytesAway, tally.bytes));
}

// With PXN, all that a host sends to the others' rank r leaves from its own rank r, on NIC r.
void rails(Trial& trial, bool slowNic) {
  constexpr int kRailHosts = 8;
  Setup setup = wiredByRail(trial, kRailHosts, kGpus);
  setup.workload.transfers = allToAllByRail(kRailHosts, kGpus, trial.peerBytes(4 * kMiB));
  trial.build(setup);
  if (slowNic) trial.cluster().network().setRate(sim::NicId{}, kSlowShare * setup.network.nicBitsPerSecond());
  measureOnRails(trial, setup);
}

void incastOnRails(Trial& trial) {
  constexpr int kNics = 4;
  Setup setup = wiredByRail(trial, kHosts, kNics);
  setup.workload.transfers = allToAllByRail(kHosts, kNics, trial.peerBytes(4 * kMiB));
  std::erase_if(setup.workload.transfers, [](const Transfer& transfer) { return transfer.to >= kNics; });
  trial.build(setup);
  measureOnRails(trial, setup);
}

void healthy(Trial& trial, Load load) {
  const HealthyCluster drawn = drawHealthyCluster(trial.options.network.seed, load);
  if (trial.options.verbose) std::fputs((drawn.description + "\n").c_str(), stderr);
  trial.build(drawn.setup);
  trial.run("warm-up", drawn.iterationsIn(trial.options.warmUp));
  const Tally before = trial.cluster().tally();
  const int iterations = drawn.iterationsIn(trial.options.timed);
  trial.report("an iteration", "us", kLower, seconds(trial.run("timed", iterations).back()) * 1e6 / iterations);
  const Tally after = trial.cluster().tally();
  trial.report("doorbells", "", kLower, static_cast<double>(after.doorbells - before.doorbells) / iterations);
  trial.report("on another NIC", "% of bytes", kLower,
               percent(after.bytesAway - before.bytesAway, after.bytes - before.bytes));
  trial.report("warnings", "", kLower, static_cast<double>(after.warnings));
}

// Runs for 2 s, and reports when throughput came to stay at 90% of `bitsPerSecond`, which is each rank's limit.
void followChange(Trial& trial, const char* change, double bitsPerSecond) {
  constexpr Nanoseconds kWindow = 100ms;
  constexpr int kWindows = 20;
  Cluster& cluster = trial.cluster();
  const auto received = [&] {
    uint64_t bytes = 0;
    for (const int rank : upTo(cluster.size())) bytes += trial.job().proxy(rank).bytesReceived();
    return static_cast<double>(bytes);
  };
  std::vector<double> shares;
  std::string list;
  for (int window = 0; window < kWindows; ++window) {
    const double before = received();
    trial.job().runUntil(cluster.now() + kWindow);
    shares.push_back(100 * (received() - before) * 8 / (seconds(kWindow) * bitsPerSecond * cluster.size()));
    appendItem(list, text("{:.0f}", shares.back()), " ");
  }
  if (trial.options.verbose) std::fputs(text("windows after the {}, in %: {}\n", change, list).c_str(), stderr);

  const auto settled = std::find_if(shares.rbegin(), shares.rend(), [](double share) { return share < 90; }).base();
  const bool never = settled == shares.end();
  const double delay = static_cast<double>(settled - shares.begin()) * seconds(kWindow) * 1e3;
  trial.report(text("settled after the {}", change), "ms", kLower, never ? INFINITY : delay);
  trial.report(text("lowest window after the {}", change), "% of limit", kHigher,
               *std::min_element(never ? shares.begin() + kWindows / 2 : settled, shares.end()));
}

void railDrop(Trial& trial, int slowHosts) {
  constexpr int kRails = 4;
  constexpr double kRate = 1e9;
  Setup setup = trial.setup(4);
  setup.network.nicsPerHost = setup.placement.nicsPerRootPort = kRails;
  setup.network.bitsPerSecond = kRate;
  setup.pollPeriod = 50us;
  for (Seat& seat : setup.placement.seats) seat.nics = seat.homes = upTo(kRails);
  setup.workload.transfers = allToAll(4, 1, trial.peerBytes(8 * kMiB));
  trial.build(setup);
  trial.job().start(INT_MAX);
  trial.job().runUntil(trial.cluster().now() + 1s);
  for (const auto& [change, rate] : {std::pair("fall", kRate / 10), std::pair("recovery", kRate)}) {
    for (const int host : upTo(slowHosts)) trial.cluster().network().setRate({host, 1}, rate);
    followChange(trial, change, ((kRails - 1) * kRate + rate) * setup.network.efficiency());
  }
}

void mixtureOfExperts(Trial& trial) {
  Random random(trial.options.network.seed);
  const std::vector<int> popularity = random.permutation(kHosts);
  Setup setup = twoLeaves(trial);
  setup.workload.transfers = allToAll(kHosts, 1, trial.peerBytes(8 * kMiB));
  for (Transfer& transfer : setup.workload.transfers) {
    const double share = random.oneIn(8) ? 0 : (0.5 + random.fraction()) / (1 + popularity[transfer.to]);
    transfer.bytes = static_cast<size_t>(share * static_cast<double>(transfer.bytes)) / 16 * 16;
  }
  const std::vector<Stream> streams = setup.workload.streams();
  const double busiestPort = capacityBound(setup.network, setup.placement, streams, 0);
  setup.workload.delays[static_cast<int>(random.below(kHosts))] = Nanoseconds(std::llround(busiestPort / 4 * 1e9));
  trial.build(setup);
  measureThroughput(trial, std::max(busiestPort, orderBound(setup.network, streams, setup.workload.delays)));
}

void smallMessages(Trial& trial) {
  constexpr int kIterations = 500;
  for (const size_t bytes : {8, 1024, 4096}) {
    Setup setup = twoLeaves(trial);
    setup.workload.transfers = allToAll(kHosts, 1, bytes);
    setup.workload.wholeSlots = true;
    trial.build(setup);
    trial.run("warm-up", kIterations);
    trial.report(text("{} B", bytes), "us", kLower,
                 seconds(trial.run("timed", kIterations).back()) * 1e6 / kIterations);
  }
}

// Returns the seconds of processor time for each message.
double exchangeWithPeers(Trial& trial, int peers) {
  constexpr int kTransfersInAll = 2048;
  // Stock's peers share 24 NICs, since a loaded copy of NCCL takes only 32 devices.
  const int peerHosts = std::min(peers / kGpus, trial.isStock ? 3 : INT_MAX);
  Setup setup = trial.setup(1);
  setup.network.hosts = 1 + peerHosts;
  setup.network.nicsPerHost = kGpus;
  setup.workload.channels = 1;
  setup.workload.watched = 0;
  const Rounds rounds(peers);
  for (const int peer : upTo(peers)) {
    setup.placement.seats.push_back({1 + peer / kGpus % peerHosts, {peer % kGpus}, {peer % kGpus}});
    setup.workload.transfers.push_back({0, 1 + peer, trial.peerBytes(kMiB / 4), rounds.between(0, peer)});
    setup.workload.transfers.push_back({1 + peer, 0, trial.peerBytes(kMiB / 4), rounds.between(peer, 0)});
  }
  trial.build(setup);
  trial.run("warm-up", kTransfersInAll / 2 / peers);
  const Nanoseconds timeBefore = trial.job().watchedProcessorTime();
  const uint64_t messagesBefore = trial.job().proxy(0).messagesDone();
  trial.run("timed", kTransfersInAll / peers);
  const double each = seconds(trial.job().watchedProcessorTime() - timeBefore) /
                      static_cast<double>(trial.job().proxy(0).messagesDone() - messagesBefore);

  const sim::Counters& counters = *trial.cluster().plugin(0).counters.at(0);
  trial.report(text("{} peers: CQs", peers), "", kLower, static_cast<double>(counters.cqsLive));
  trial.report(text("{} peers: QPs", peers), "", kLower, static_cast<double>(counters.qpsLive));
  trial.report(text("{} peers: pinned", peers), "MB", kLower, static_cast<double>(counters.pinnedBytes) / 1e6);
  trial.report(text("{} peers: CPU for a message", peers), "ns", kLower, each * 1e9);
  return each;
}

void manyPeers(Trial& trial) {
  const double withFew = exchangeWithPeers(trial, 8);
  trial.report("CPU, 1024 peers over 8", "", kLower, exchangeWithPeers(trial, 1024) / withFew);
}

}  // namespace

const std::vector<std::pair<std::string, Scenario>>& scenarios() {
  static const std::vector<std::pair<std::string, Scenario>> all{
      {"incast", [](Trial& trial) { incast(trial, 1); }},
      {"incast-shared", [](Trial& trial) { incast(trial, kGpus); }},
      {"incast-rails", incastOnRails},
      {"alltoall", [](Trial& trial) { overSpines(trial, allToAllOverLeaves(trial), Spines::kHealthy); }},
      {"alltoall-slow-spine", [](Trial& trial) { overSpines(trial, allToAllOverLeaves(trial), Spines::kOneSlow); }},
      {"alltoall-background", [](Trial& trial) { overSpines(trial, allToAllOverLeaves(trial), Spines::kBusy); }},
      {"alltoall-shared", allToAllShared},
      {"permutation", [](Trial& trial) { overSpines(trial, permutation(trial), Spines::kHealthy); }},
      {"permutation-slow-spine", [](Trial& trial) { overSpines(trial, permutation(trial), Spines::kOneSlow); }},
      {"rails", [](Trial& trial) { rails(trial, false); }},
      {"rails-slow-nic", [](Trial& trial) { rails(trial, true); }},
      {"rail-drop", [](Trial& trial) { railDrop(trial, 4); }},
      {"rail-drop-one-host", [](Trial& trial) { railDrop(trial, 1); }},
      {"moe", mixtureOfExperts},
      {"small", smallMessages},
      {"peers", manyPeers},
      {"healthy-large", [](Trial& trial) { healthy(trial, Load::kLarge); }},
      {"healthy-small", [](Trial& trial) { healthy(trial, Load::kSmall); }},
  };
  return all;
}

}  // namespace braid::fabric
