#include "bounds.h"

#include <algorithm>

namespace braid::fabric {
namespace {

double secondsAtANic(const sim::NetworkOptions& network, const Stream& stream) {
  return static_cast<double>(stream.bytes * stream.sources) * 8 / (network.nicBitsPerSecond() * network.efficiency());
}

// A stream, as one of its two ports sees it.
struct Work {
  double head;  // it cannot start sooner
  double length;
  double tail;  // and this much must follow its end
};

// Whichever pieces of work a port has, it starts none before the least head, and the least tail follows them all.
double boundOf(const std::vector<Work>& works) {
  double bound = 0;
  for (const Work& first : works) {
    for (const Work& last : works) {
      double length = 0;
      for (const Work& work : works) length += work.head >= first.head && work.tail >= last.tail ? work.length : 0;
      if (length > 0) bound = std::max(bound, first.head + length + last.tail);
    }
  }
  return bound;
}

// For each stream, the least time for the batches that precede it on its channel, at either end. With the streams in
// reverse order, that is the least time for those that follow it.
std::vector<double> headsOf(const sim::NetworkOptions& network, const std::vector<Stream>& streams,
                            const std::map<int, Nanoseconds>& delays) {
  const auto delayOf = [&](int rank) { return delays.contains(rank) ? seconds(delays.at(rank)) : 0; };
  std::vector<double> heads;
  for (const Stream& stream : streams) {
    double head = std::max(delayOf(stream.from), delayOf(stream.to));
    for (const auto end : {&Stream::from, &Stream::to}) {
      std::vector<Work> earlier;
      for (size_t i = 0; streams[i].batch != stream.batch; ++i) {
        if (streams[i].channel != stream.channel || streams[i].*end != stream.*end) continue;
        earlier.push_back({heads[i], secondsAtANic(network, streams[i]), 0});
      }
      head = std::max(head, boundOf(earlier));
    }
    heads.push_back(head);
  }
  return heads;
}

}  // namespace

double capacityBound(const sim::NetworkOptions& network, const Placement& placement, std::span<const Stream> streams,
                     double lostUplinks) {
  enum class Way { kOut, kIn };
  std::map<std::pair<sim::NicId, Way>, double> nics;
  std::map<std::pair<int, Way>, double> leaves;
  for (const Stream& stream : streams) {
    const double time = secondsAtANic(network, stream);
    const auto load = [&](const Seat& seat, Way way) {
      for (const int nic : seat.homes) nics[{{seat.host, nic}, way}] += time / static_cast<double>(seat.homes.size());
      return network.leafOf(seat.host, seat.homeOf(stream.channel));
    };
    const int firstLeaf = load(placement.seats[stream.from], Way::kOut);
    const int lastLeaf = load(placement.seats[stream.to], Way::kIn);
    if (firstLeaf == lastLeaf) continue;
    leaves[{firstLeaf, Way::kOut}] += time;
    leaves[{lastLeaf, Way::kIn}] += time;
  }
  double bound = 0;
  for (const auto& [nic, time] : nics) bound = std::max(bound, time);
  const double uplinks = (network.spines - lostUplinks) * network.bitsPerSecond / network.nicBitsPerSecond();
  for (const auto& [leaf, time] : leaves) bound = std::max(bound, time / uplinks);
  return bound;
}

double orderBound(const sim::NetworkOptions& network, std::span<const Stream> streams,
                  const std::map<int, Nanoseconds>& delays) {
  const std::vector<double> heads = headsOf(network, {streams.begin(), streams.end()}, delays);
  const std::vector<double> tails = headsOf(network, {streams.rbegin(), streams.rend()}, {});
  double bound = 0;
  for (const auto end : {&Stream::from, &Stream::to}) {
    std::map<int, std::vector<Work>> ports;
    for (size_t i = 0; i < streams.size(); ++i) {
      ports[streams[i].*end].push_back({heads[i], secondsAtANic(network, streams[i]), tails[streams.size() - 1 - i]});
    }
    for (const auto& [rank, works] : ports) bound = std::max(bound, boundOf(works));
  }
  return bound;
}

}  // namespace braid::fabric
