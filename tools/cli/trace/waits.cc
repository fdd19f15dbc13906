#include "cli/trace/waits.h"

#include <numeric>

namespace braid::trace {
namespace {

using telemetry::MessageRecord;

struct Interval {
  double start = 0;
  double end = 0;
};

// Intervals that overlap become one. They must be added in the order of their starts.
class IntervalSet {
 public:
  void add(const Interval& interval) {
    if (parts_.empty() || parts_.back().end < interval.start) parts_.push_back(interval);
    parts_.back().end = std::max(parts_.back().end, interval.end);
  }
  bool overlaps(const Interval& interval) const {
    const auto next = std::ranges::upper_bound(parts_, interval.start, {}, &Interval::end);
    return next != parts_.end() && next->start < interval.end;
  }
  double length() const {
    double sum = 0;
    for (const Interval& part : parts_) sum += part.end - part.start;
    return sum;
  }

 private:
  std::vector<Interval> parts_;
};

// A send that waits for a buffer is held up by its receiver, and a receive by a sender that has not yet offered. A
// message that has stood still on the network, or had no route, counts with all its time there.
double waitForPeer(const MergedTimeline& timeline, const MergedTimeline::TracedMessage& message) {
  const MessageRecord& record = *message.record;
  const size_t networkStages = isSend(record) ? kWireStage + 2 : kWireStage + 1;
  const auto times = stageTimesOf(record);
  const double onNetwork = isUnfinished(record) && lastStampOf(record) < networkStages
                               ? static_cast<double>(timeline.endOf(message) - timeline.startOf(message))
                               : std::accumulate(times.begin(), times.begin() + networkStages, 0.0);
  if (wasCutOff(record) || std::chrono::duration<double, std::nano>(onNetwork) >= telemetry::kStandstill)
    return onNetwork;
  if (isSend(record)) return times[0];
  return message.partner ? static_cast<double>(timeline.startOf(*message.partner) - timeline.startOf(message)) : 0;
}

struct Wait {
  Interval interval;
  uint64_t process = 0;
  const MessageRecord* record = nullptr;
};

std::vector<Wait> waitsByStart(const MergedTimeline& timeline, const MessageSelection& selection) {
  std::vector<Wait> waits;
  for (const MergedTimeline::TracedMessage* message : selection) {
    const auto start = static_cast<double>(timeline.startOf(*message));
    if (const double waited = waitForPeer(timeline, *message); waited > 0)
      waits.push_back({{start, start + waited}, timeline.files()[message->file].header.self.process, message->record});
  }
  std::ranges::sort(waits, {}, [](const Wait& wait) { return wait.interval.start; });
  return waits;
}

}  // namespace

std::vector<AwaitedPeer> awaitedPeers(const MergedTimeline& timeline, const MessageSelection& selection) {
  const std::vector<Wait> waits = waitsByStart(timeline, selection);
  std::map<uint64_t, IntervalSet> lacksRoute;
  for (const Wait& wait : waits) {
    if (wasCutOff(*wait.record)) lacksRoute[wait.process].add(wait.interval);
  }

  struct Peer {
    const MessageRecord* record = nullptr;
    std::map<uint64_t, IntervalSet> byProcess;
  };
  std::map<uint64_t, Peer> peers;
  for (const Wait& wait : waits) {
    // A peer that can be reached, but cannot itself reach another, only passes that wait on.
    if (!wasCutOff(*wait.record) && lacksRoute[wait.record->peerProcess].overlaps(wait.interval)) continue;
    Peer& peer = peers[wait.record->peerProcess];
    peer.record = wait.record;
    peer.byProcess[wait.process].add(wait.interval);
  }

  std::vector<AwaitedPeer> ranked;
  for (const auto& [id, peer] : peers) {
    AwaitedPeer& awaited = ranked.emplace_back(AwaitedPeer{timeline.peerOf(*peer.record)});
    for (const auto& [process, intervals] : peer.byProcess) awaited.nanoseconds += intervals.length();
  }
  std::ranges::stable_sort(ranked, std::greater(), &AwaitedPeer::nanoseconds);
  return ranked;
}

}  // namespace braid::trace
