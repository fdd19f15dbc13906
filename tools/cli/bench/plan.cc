#include "cli/bench/plan.h"

#include <algorithm>
#include <bit>
#include <map>

#include "common/bits.h"

namespace braid::bench {
namespace {

constexpr int kRoundsPerBatch = 8;
constexpr size_t kSlotsPerChannel = 16;
constexpr size_t kLargestWindow = 8;
constexpr size_t kPartAlignment = 4096;
constexpr size_t kPeerAlignment = 16;

size_t chunkFor(const BenchOptions& options, size_t peerBytes) {
  if (options.fixedChunk || peerBytes >= 8 * options.chunkBytes) return options.chunkBytes;
  return options.chunkBytes / (peerBytes < options.chunkBytes ? 4 : 2);
}

// A transfer spreads over more channels only while each would get more than a full chunk.
int partsFor(const BenchOptions& options, int channels, size_t peerBytes) {
  int parts = 1;
  while (parts < channels && divideUp(peerBytes, parts) > options.chunkBytes) parts = std::min(2 * parts, channels);
  return parts;
}

size_t partBytesFor(size_t bytes, int parts) {
  return divideUp(divideUp(bytes, parts), kPartAlignment) * kPartAlignment;
}

// Reversing the bits puts successive rounds on channels that are far apart.
int firstChannel(int round, int channels) {
  int reversed = 0;
  for (int bit = 1; bit < channels; bit *= 2) reversed = 2 * reversed + ((round & bit) != 0 ? 1 : 0);
  return reversed % channels;
}

// A peer's nth stream on a channel goes into the nth batch, at both ends.
std::vector<BatchQueue> queuesFor(const BenchOptions& options, int channels, std::span<const PeerStream> streams) {
  std::vector<BatchQueue> queues(channels);
  std::map<std::pair<int, int>, size_t> batches;
  for (const PeerStream& stream : streams) {
    const size_t partBytes = partBytesFor(stream.bytes, partsFor(options, channels, stream.bytes));
    for (int channel = 0; channel * partBytes < stream.bytes; ++channel) {
      const size_t bytes = std::min(partBytes, stream.bytes - channel * partBytes);
      const size_t batch = batches[{stream.peer, channel}]++;
      if (batch == queues[channel].size())
        queues[channel].push_back({{}, options.window > 0 ? options.window : kLargestWindow});
      queues[channel][batch].streams.push_back(
          {stream.peer, stream.offset + channel * partBytes, bytes, divideUp(bytes, options.chunkBytes)});
    }
  }
  return queues;
}

}  // namespace

ExchangePlan planGroup(const BenchOptions& options, int channels, std::span<const PeerStream> sends,
                       std::span<const PeerStream> receives) {
  return {options.chunkBytes, channels, queuesFor(options, channels, sends), queuesFor(options, channels, receives)};
}

size_t ExchangePlan::messagesSent() const {
  size_t messages = 0;
  for (const BatchQueue& queue : sends) {
    for (const StreamBatch& batch : queue) {
      for (const PeerStream& stream : batch.streams) messages += stream.messages;
    }
  }
  return messages;
}

std::vector<int> roundDistances(int ranks) {
  // Triangular numbers visit every residue of a power of two exactly once.
  const int modulus = static_cast<int>(std::bit_ceil(static_cast<unsigned>(ranks)));
  std::vector<int> distances;
  for (int i = 0; i < modulus; ++i) {
    const int distance = i * (i + 1) / 2 % modulus;
    if (distance < ranks) distances.push_back(distance);
  }
  return distances;
}

ExchangePlan makePlan(const BenchOptions& options, int rank, int ranks, int channels, size_t peerBytes) {
  ExchangePlan plan{chunkFor(options, peerBytes), partsFor(options, channels, peerBytes),
                    std::vector<BatchQueue>(channels), std::vector<BatchQueue>(channels)};
  const size_t partBytes = partBytesFor(peerBytes, plan.channelsPerPeer);
  const std::vector<int> distances = roundDistances(ranks);

  for (int firstRound = 0; firstRound < ranks; firstRound += kRoundsPerBatch) {
    std::vector<StreamBatch> sends(channels);
    std::vector<StreamBatch> receives(channels);
    for (int round = std::max(firstRound, 1); round < std::min(firstRound + kRoundsPerBatch, ranks); ++round) {
      for (int part = 0; part < plan.channelsPerPeer; ++part) {
        const size_t offset = part * partBytes;
        if (part > 0 && offset >= peerBytes) break;
        const size_t bytes = std::min(partBytes, peerBytes - offset);
        const size_t messages = std::max<size_t>(divideUp(bytes, plan.chunkBytes), 1);
        const int channel = (firstChannel(round, channels) + part) % channels;
        sends[channel].streams.push_back({(rank + distances[round]) % ranks, offset, bytes, messages});
        receives[channel].streams.push_back({(rank + ranks - distances[round]) % ranks, offset, bytes, messages});
      }
    }
    for (int channel = 0; channel < channels; ++channel) {
      const size_t peers = sends[channel].streams.size();
      if (peers == 0) continue;
      const size_t window = options.window > 0 ? options.window : std::min(kLargestWindow, kSlotsPerChannel / peers);
      sends[channel].window = receives[channel].window = window;
      std::erase_if(receives[channel].streams, [&](const PeerStream& stream) { return !options.sends(stream.peer); });
      if (options.sends(rank)) plan.sends[channel].push_back(std::move(sends[channel]));
      if (!receives[channel].streams.empty()) plan.receives[channel].push_back(std::move(receives[channel]));
    }
  }
  return plan;
}

std::vector<size_t> sweep(const BenchOptions& options, int ranks) {
  std::vector<size_t> peerBytes;
  for (size_t size = options.minBytes; size <= options.maxBytes; size *= options.factor) {
    peerBytes.push_back(size / ranks / kPeerAlignment * kPeerAlignment);
  }
  return peerBytes;
}

std::vector<Burst> makeBursts(const BenchOptions& options, int ranks, size_t peerBytes) {
  // --stress checks each call as it ends, so it needs no pause.
  const size_t fit = options.stress
                         ? SIZE_MAX
                         : std::max<size_t>(options.bufferBytes / std::max<size_t>(peerBytes * (ranks - 1), 1), 1);
  std::vector<Burst> bursts;
  for (const bool timed : {false, true}) {
    if (timed && options.durationSeconds > 0) break;  // such a run has no pauses, so only its warm-up is in bursts
    for (int left = timed ? options.iterations : options.warmups; left > 0; left -= bursts.back().iterations) {
      bursts.push_back({static_cast<int>(std::min<size_t>(left, fit)), timed});
    }
  }
  return bursts;
}

}  // namespace braid::bench
