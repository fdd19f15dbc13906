#include "cli/trace/summary.h"

#include <cmath>
#include <numeric>

#include "cli/shared/text.h"
#include "cli/trace/waits.h"
#include "common/tags.h"

namespace braid::trace {
namespace {

using telemetry::Direction;
using telemetry::MessageRecord;

constexpr size_t kMostListed = 5;

std::string timeText(double nanoseconds) { return shortTime(nanoseconds / 1e9); }

std::string listed(std::string_view heading, std::vector<std::string> lines) {
  if (lines.empty()) return {};
  if (const size_t count = lines.size(); count > kMostListed + 1) {
    lines.resize(kMostListed);
    lines.push_back(text("and {} more", count - kMostListed));
  }
  std::string list = text("\n{}\n", heading);
  for (const std::string& line : lines) list += text("  {}\n", plainAscii(line));
  return list;
}

double percentileOf(std::vector<double>& values, double share) {
  const auto nth = values.begin() + static_cast<ptrdiff_t>(std::ceil(share * static_cast<double>(values.size())) - 1);
  std::nth_element(values.begin(), nth, values.end());
  return *nth;
}

std::string stageTable(const MessageSelection& selection, Direction direction) {
  std::array<std::vector<double>, kStages> stages;
  double total = 0;
  double bytes = 0;
  for (const MergedTimeline::TracedMessage* message : selection) {
    if (message->record->direction != direction || isUnfinished(*message->record)) continue;
    const auto times = stageTimesOf(*message->record);
    for (size_t stage = 0; stage < kStages; ++stage) stages[stage].push_back(times[stage]);
    total += std::accumulate(times.begin(), times.end(), 0.0);
    bytes += message->record->bytes;
  }
  if (total == 0) return {};
  const auto row = [](auto... cells) { return text("{:<32}{:>7}{:>9}{:>9}{:>9}\n", cells...); };
  const std::string count = counted(stages[0].size(), direction == Direction::kSend ? "send" : "receive");
  std::string table = '\n' + row(text("{}, {}B", count, shortNumber(bytes)), "share", "median", "p99", "max");
  for (size_t stage = 0; stage < kStages; ++stage) {
    std::vector<double>& times = stages[stage];
    const double sum = std::accumulate(times.begin(), times.end(), 0.0);
    if (sum == 0) continue;
    table +=
        row(text("  {}", stageName(direction, stage)), text("{:.1f}%", 100 * sum / total),
            timeText(percentileOf(times, 0.5)), timeText(percentileOf(times, 0.99)), timeText(percentileOf(times, 1)));
  }
  return table;
}

std::string peersWaitedFor(const MergedTimeline& timeline, const MessageSelection& selection) {
  const std::vector<AwaitedPeer> peers = awaitedPeers(timeline, selection);
  double total = 0;
  for (const AwaitedPeer& peer : peers) total += peer.nanoseconds;
  std::vector<std::string> lines;
  lines.reserve(peers.size());
  for (const AwaitedPeer& peer : peers)
    lines.push_back(text("{:5.1f}%  {}", 100 * peer.nanoseconds / total, peer.name));
  return listed(text("The processes waited {} in all for these peers:", timeText(total)), std::move(lines));
}

std::string unfinished(const MergedTimeline& timeline, MessageSelection selection) {
  std::erase_if(selection, [](auto* message) { return !isUnfinished(*message->record); });
  std::ranges::stable_sort(selection, {}, [&](auto* message) { return timeline.startOf(*message); });
  std::vector<std::string> lines;
  for (const MergedTimeline::TracedMessage* message : selection) {
    const MessageRecord& record = *message->record;
    lines.push_back(text("{}, {} {} since {:.6f} s: {}", nameOf(timeline.files()[message->file]),
                         isSend(record) ? "sending to" : "receiving from", timeline.peerOf(record),
                         static_cast<double>(timeline.startOf(*message)) / 1e9,
                         stageName(record.direction, std::min(lastStampOf(record), kStages - 1))));
  }
  return listed("Unfinished, the oldest first:", std::move(lines));
}

std::string clockReport(const MergedTimeline& timeline) {
  std::vector<MergedTimeline::HostClock> clocks(timeline.clocks().begin() + 1, timeline.clocks().end());
  std::ranges::stable_sort(clocks, std::greater(),
                           [](auto& clock) { return clock.correction.doubt.value_or(HUGE_VAL); });
  std::vector<std::string> lines;
  for (const auto& [host, shift, correction] : clocks) {
    std::string line = text("{}: its wall clock was {} {}", host, timeText(std::abs(correction.offset)),
                            correction.offset > 0 ? "behind" : "ahead");
    if (correction.drift != 0) line += text(", and drifted by {:.1f} ppm", -1e6 * correction.drift);
    lines.push_back(correction.doubt ? text("{}, give or take {}", line, timeText(*correction.doubt))
                                     : text("{}: only as good as its wall clock, with no messages both ways", host));
  }
  const size_t backwards = std::ranges::count_if(timeline.messages(), [&](const MergedTimeline::TracedMessage& send) {
    return isSend(*send.record) && send.partner && send.partner->record->firstSlice != 0 &&
           timeline.timeOf(send.partner->file, send.partner->record->firstSlice) <
               timeline.timeOf(send.file, send.record->firstSlice);
  });
  if (backwards != 0) {
    lines.insert(lines.begin(), text("{} seem to arrive before they left, and get no arrow", backwards));
  }
  return listed(text("Clocks, against {}'s:", plainAscii(timeline.clocks().front().host)), std::move(lines));
}

std::string gaps(const MergedTimeline& timeline) {
  std::vector<std::string> lines;
  for (const LoadedTrace& file : timeline.files()) {
    const telemetry::TraceHeader& header = file.header;
    std::string line;
    if (file.truncated) appendItem(line, "the file is cut short");
    if (header.exited == 0) appendItem(line, "it was killed or still runs");
    if (file.damaged != 0) appendItem(line, counted(file.damaged, "damaged record"));
    if (header.dropped != 0) appendItem(line, text("{} dropped by a slow disk", header.dropped));
    if (header.written > header.capacity) {
      appendItem(line, text("the first {} overwritten (BRAID_TRACE_MB)", header.written - header.capacity));
    }
    if (file.skipped != 0) appendItem(line, text("the oldest {} not read (name fewer files)", file.skipped));
    if (!line.empty()) lines.push_back(text("{}: {}", nameOf(file), line));
  }
  return listed("Messages may be missing:", std::move(lines));
}

}  // namespace

std::string formatSummary(const MergedTimeline& timeline, MessageSelection selection) {
  // These stand ready whether or not anything is due, so their time is no wait.
  std::erase_if(selection,
                [](auto* message) { return !isSend(*message->record) && message->record->tag == kPersistentTag; });
  return stageTable(selection, Direction::kSend) + stageTable(selection, Direction::kReceive) +
         peersWaitedFor(timeline, selection) + unfinished(timeline, selection) + clockReport(timeline) + gaps(timeline);
}

}  // namespace braid::trace
