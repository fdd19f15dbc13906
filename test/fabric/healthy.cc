#include "healthy.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "bounds.h"
#include "common/text.h"

namespace braid::fabric {
namespace {

using namespace std::chrono_literals;

// These keep a trial to seconds.
constexpr int kMostNics = 64;
constexpr int kMostConnections = 2048;
constexpr int kMostBursts = 30;

constexpr int kLeastLoops = 1000;

double logUniform(Random& random, double least, double most) {
  return least * std::pow(most / least, random.fraction());
}

int powerOfTwo(Random& random, int most) { return 1 << random.below(std::bit_width<unsigned>(most)); }

// One switch, whose buffer and thresholds grow with the links' rate.
sim::NetworkOptions drawOneSwitch(Random& random, uint64_t seed) {
  sim::NetworkOptions network{.seed = seed, .hosts = static_cast<int>(logUniform(random, 2, kMostNics + 1))};
  network.nicsPerHost = powerOfTwo(random, std::min(8, kMostNics / network.hosts));
  const int scale = powerOfTwo(random, 8);
  network.nominalBitsPerSecond = network.bitsPerSecond *= scale;
  network.train = scale;
  for (uint64_t* bytes : {&network.bufferBytes, &network.dcqcn.markFromBytes, &network.dcqcn.markAllBytes})
    *bytes *= scale;
  network.infiniBand = random.oneIn(3);
  if (!random.oneIn(3)) network.pcieBitsPerSecond = network.bitsPerSecond * (0.45 + 0.55 * random.fraction());
  network.costs = sim::CallCosts::usual();
  return network;
}

// Most ranks have a NIC each. Others share one with a neighbour, or have two.
Placement drawSeats(Random& random, const sim::NetworkOptions& network) {
  const int nics = network.nicsPerHost;
  const size_t kind = random.below(6);
  const int ranks = kind == 0 && nics < 8 ? 2 * nics : kind == 1 && nics > 1 ? nics / 2 : nics;
  std::vector<int> all(nics);
  std::iota(all.begin(), all.end(), 0);
  Placement placement{.nicsPerRootPort = ranks < nics ? 2 : powerOfTwo(random, 2)};
  for (int rank = 0; rank < network.hosts * ranks; ++rank) {
    const auto first = all.begin() + rank % ranks * nics / ranks;
    placement.seats.push_back({rank / ranks, all, {first, first + std::max(1, nics / ranks)}});
  }
  return placement;
}

std::string drawAllToAll(Random& random, Load load, int hosts, int ranksPerHost, Workload& workload) {
  const auto bytes = static_cast<size_t>(load == Load::kLarge ? logUniform(random, 8 << 20, 64 << 20) / hosts / 4096
                                                              : logUniform(random, 1, 8192)) *
                     (load == Load::kLarge ? 4096 : 16);
  const bool pxn = !random.oneIn(3);
  const int connections = hosts * ranksPerHost * (hosts - 1) * (pxn ? 1 : ranksPerHost);
  while (workload.channels > 1 && connections * workload.channels > kMostConnections) workload.channels /= 2;
  workload.wholeSlots = random.oneIn(2);
  workload.sources = pxn ? ranksPerHost : 1;
  workload.transfers = (pxn ? allToAllByRail : allToAll)(hosts, ranksPerHost, bytes);
  return text("all-to-all of {} B{}{}", bytes, pxn ? " with PXN" : "", workload.wholeSlots ? " into whole slots" : "");
}

std::string drawAllReduce(Random& random, Load load, int hosts, int ranksPerHost, Workload& workload) {
  constexpr std::array kProtocols{"Simple", "LL", "LL128"};
  const auto algorithm = static_cast<Algorithm>(random.below(2));
  const size_t protocol = random.below(kProtocols.size());
  const auto bytes = static_cast<size_t>(load == Load::kLarge ? logUniform(random, 8 << 20, 64 << 20)
                                                              : logUniform(random, 64, 1 << 20));
  setAllReduce(workload, algorithm, static_cast<Protocol>(protocol), hosts, ranksPerHost, bytes);
  return text("{} all-reduce of {} B with {}", algorithm == Algorithm::kRing ? "ring" : "tree", bytes,
              kProtocols[protocol]);
}

}  // namespace

HealthyCluster drawHealthyCluster(uint64_t seed, Load load) {
  Random random(2 * seed + static_cast<uint64_t>(load));
  Setup setup{.network = drawOneSwitch(random, seed)};
  setup.placement = drawSeats(random, setup.network);
  setup.pollPeriod = Nanoseconds(std::llround(logUniform(random, 5e3, 100e3)));
  const sim::NetworkOptions& network = setup.network;
  const int ranksPerHost = static_cast<int>(setup.placement.seats.size()) / network.hosts;

  Workload& workload = setup.workload;
  workload.channels = 2 * powerOfTwo(random, 4);
  workload.gpu = {logUniform(random, 5e9, 40e9), 1500ns};
  if (random.oneIn(4)) workload.gap = Nanoseconds(std::llround(logUniform(random, 1e6, 300e6)));
  const std::string traffic =
      (random.oneIn(2) ? drawAllToAll : drawAllReduce)(random, load, network.hosts, ranksPerHost, workload);
  return {setup,
          text("{} hosts with {} ranks and {} NICs of {:.0f} Gbit/s on {}, which move {:.0f}; a loop of {:.0f} us; {} "
               "channels of {:.0f} GB/s; {}; gaps of {:.0f} ms",
               network.hosts, ranksPerHost, network.nicsPerHost, network.bitsPerSecond / 1e9,
               network.infiniBand ? "InfiniBand" : "RoCE", network.nicBitsPerSecond() / 1e9,
               seconds(setup.pollPeriod) * 1e6, workload.channels, workload.gpu.bytesPerSecond / 1e9, traffic,
               seconds(workload.gap) * 1e3)};
}

// An iteration takes at least its time on the wire, and two loops for each message of a stream.
int HealthyCluster::iterationsIn(Nanoseconds time) const {
  const std::vector<Stream> streams = setup.workload.streams();
  const size_t messages = std::ranges::max(streams, {}, &Stream::messages).messages * (1 + streams.back().batch);
  const double each = std::max(capacityBound(setup.network, setup.placement, streams, 0),
                               2 * static_cast<double>(messages) * seconds(setup.pollPeriod));
  const auto iterations = static_cast<int>(std::ceil(seconds(std::max(time, kLeastLoops * setup.pollPeriod)) / each));
  return setup.workload.gap != Nanoseconds{} ? std::min(iterations, kMostBursts) : iterations;
}

}  // namespace braid::fabric
