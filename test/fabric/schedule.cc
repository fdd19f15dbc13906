#include "schedule.h"

#include <algorithm>

#include "cli/bench/plan.h"

namespace braid::fabric {
namespace {

// Reversing the bits puts successive rounds on channels that are far apart.
int firstChannel(int round, int channels) {
  int reversed = 0;
  for (int bit = 1; bit < channels; bit *= 2) reversed = 2 * reversed + ((round & bit) != 0 ? 1 : 0);
  return reversed % channels;
}

std::vector<int> roundsByDistance(int ranks) {
  const std::vector<int> distances = bench::roundDistances(ranks);
  std::vector<int> rounds(ranks);
  for (int round = 0; round < ranks; ++round) rounds[distances[round]] = round;
  return rounds;
}

}  // namespace

std::vector<Stream> makeStreams(std::vector<Transfer> transfers, int channels, int sources) {
  std::stable_sort(transfers.begin(), transfers.end(),
                   [](const Transfer& a, const Transfer& b) { return a.round < b.round; });
  std::vector<Stream> streams;
  for (const Transfer& transfer : transfers) {
    // Two ranks have one transfer, in round 1. Another round only moves its parts to other channels.
    const bench::ExchangePlan plan = bench::makePlan({.chunkBytes = kSlotBytes}, 0, 2, channels, transfer.bytes);
    const int shift = firstChannel(transfer.round, channels) - firstChannel(1, channels) + channels;
    for (int channel = 0; channel < channels; ++channel) {
      if (plan.sends[channel].empty()) continue;
      const bench::PeerStream& part = plan.sends[channel].front().streams.front();
      streams.push_back({.from = transfer.from,
                         .to = transfer.to,
                         .channel = (channel + shift) % channels,
                         .batch = transfer.round * sources / kRoundsPerBatch,
                         .bytes = part.bytes,
                         .chunkBytes = plan.chunkBytes,
                         .messages = part.messages,
                         .sources = static_cast<size_t>(sources)});
    }
  }
  return streams;
}

Rounds::Rounds(int hosts, int ranksPerHost)
    : hostRounds_(roundsByDistance(hosts)), localRounds_(roundsByDistance(ranksPerHost)) {}

int Rounds::between(int from, int to) const {
  const int hosts = static_cast<int>(hostRounds_.size());
  const int locals = static_cast<int>(localRounds_.size());
  return hostRounds_[(to / locals - from / locals + hosts) % hosts] * locals +
         localRounds_[(to % locals - from % locals + locals) % locals];
}

}  // namespace braid::fabric
