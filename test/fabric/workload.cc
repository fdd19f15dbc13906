#include "workload.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/bits.h"

namespace braid::fabric {
namespace {

constexpr size_t kStepsInBuffer = 8;
constexpr size_t kSmallestTreeChunk = 32 << 10;

// A step of NCCL's default buffer for a protocol, with its flags and without.
struct Step {
  size_t wireBytes;
  size_t payloadBytes;

  size_t onWire(size_t payload) const { return divideUp(payload * wireBytes, payloadBytes * 16) * 16; }
};

Step stepOf(Protocol protocol) {
  if (protocol == Protocol::kLl) return {64 << 10, 32 << 10};
  return protocol == Protocol::kLl128 ? Step{614'400, 576'000} : Step{512 << 10, 512 << 10};
}

// One channel's streams, among hosts.
using Streams = std::vector<Stream>;

// A loop passes a chunk for each host twice round the ring. Under Simple, a chunk is two messages of two steps.
Streams ring(Workload& workload, Protocol protocol, int hosts, size_t bytes) {
  const Step step = stepOf(protocol);
  const size_t slices = protocol == Protocol::kSimple ? 2 : 1;
  workload.slotBytes = slices * step.wireBytes;
  workload.window = kStepsInBuffer / slices;
  const size_t loops = divideUp(bytes, hosts * slices * slices * step.payloadBytes);
  const size_t each = step.onWire(divideUp(bytes, loops * hosts * slices));
  const size_t messages = loops * 2 * (hosts - 1) * slices;
  Streams streams;
  for (int host = 0; host < hosts; ++host) {
    streams.push_back({.from = host,
                       .to = (host + 1) % hosts,
                       .bytes = messages * each,
                       .chunkBytes = each,
                       .messages = messages,
                       .after = {(host + hosts - 1) % hosts},
                       .lead = slices});
  }
  return streams;
}

// In a binary tree whose leaves are the odd nodes. The root, 0, has one child.
int parentOf(int node, int nodes) {
  const int lowest = node & -node;
  const int above = (node ^ lowest) | lowest << 1;
  return above < nodes ? above : node ^ lowest;
}

// The second tree of the pair is shifted by one host, so that its inner nodes are the first one's leaves.
Streams tree(Workload& workload, Protocol protocol, int hosts, size_t bytes, int shift) {
  const Step step = stepOf(protocol);
  workload.slotBytes = step.wireBytes;
  workload.window = kStepsInBuffer;
  // Chunks shrink until there are enough to fill the tree's depth.
  size_t chunk = step.payloadBytes;
  while (chunk / 2 >= kSmallestTreeChunk && bytes / chunk < 4 * std::bit_width<size_t>(hosts)) chunk /= 2;
  const size_t messages = divideUp(bytes, chunk);
  const size_t each = step.onWire(divideUp(bytes, messages));

  const auto hostOf = [&](int node) { return (node + shift) % hosts; };
  std::vector<std::vector<int>> children(hosts);
  for (int node = 1; node < hosts; ++node) children[parentOf(node, hosts)].push_back(hostOf(node));
  Streams streams;
  for (int node = 1; node < hosts; ++node) {
    const int parent = parentOf(node, hosts);
    const Stream up{hostOf(node), hostOf(parent), 0, 0, messages * each, each, messages, children[node]};
    Stream down = up;
    std::swap(down.from, down.to);
    down.after = parent == 0 ? children[0] : std::vector{hostOf(parentOf(parent, hosts))};
    streams.insert(streams.end(), {up, down});
  }
  return streams;
}

}  // namespace

Nanoseconds Gpu::timeFor(size_t bytes) const {
  return stepLatency +
         Nanoseconds(bytesPerSecond > 0 ? std::llround(static_cast<double>(bytes) / bytesPerSecond * 1e9) : 0);
}

std::vector<Stream> Workload::streams() const {
  return collective.empty() ? makeStreams(transfers, channels, sources) : collective;
}

std::vector<Transfer> allToAll(int hosts, int ranksPerHost, size_t bytes) {
  const Rounds rounds(hosts, ranksPerHost);
  std::vector<Transfer> transfers;
  for (int from = 0; from < hosts * ranksPerHost; ++from) {
    for (int to = 0; to < hosts * ranksPerHost; ++to) {
      if (from / ranksPerHost != to / ranksPerHost) transfers.push_back({from, to, bytes, rounds.between(from, to)});
    }
  }
  return transfers;
}

std::vector<Transfer> allToAllByRail(int hosts, int ranksPerHost, size_t bytes) {
  std::vector<Transfer> transfers;
  for (const Transfer& each : allToAll(hosts, 1, bytes)) {
    for (int rail = 0; rail < ranksPerHost; ++rail)
      transfers.push_back({each.from * ranksPerHost + rail, each.to * ranksPerHost + rail, bytes, each.round});
  }
  return transfers;
}

void setAllReduce(Workload& workload, Algorithm algorithm, Protocol protocol, int hosts, int ranksPerHost,
                  size_t bytes) {
  workload.wholeSlots = true;
  const size_t part = divideUp(bytes, workload.channels);
  for (int channel = 0; channel < workload.channels; ++channel) {
    const Streams streams = algorithm == Algorithm::kRing ? ring(workload, protocol, hosts, part)
                                                          : tree(workload, protocol, hosts, part, channel % 2);
    for (int rail = 0; rail < ranksPerHost; ++rail) {
      for (Stream stream : streams) {
        stream.channel = channel;
        for (int* host : {&stream.from, &stream.to}) *host = *host * ranksPerHost + rail;
        for (int& host : stream.after) host = host * ranksPerHost + rail;
        workload.collective.push_back(stream);
      }
    }
  }
}

}  // namespace braid::fabric
