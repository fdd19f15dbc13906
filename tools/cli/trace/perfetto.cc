#include "cli/trace/perfetto.h"

#include <nlohmann/json.hpp>
#include <queue>
#include <set>
#include <tuple>
#include <unordered_set>

#include "cli/shared/text.h"

namespace braid::trace {
namespace {

using Json = nlohmann::ordered_json;
using TracedMessage = MergedTimeline::TracedMessage;
using telemetry::MessageRecord;

// A double keeps every nanosecond of a trace that is shorter than 11 days.
double microseconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; }

struct StageSpan {
  size_t stage;
  int64_t from;
  int64_t to;
};

// Empty stages are left out. The wire's lasts at least 1 ns, for the flow to hold on to.
std::vector<StageSpan> spansOf(const MergedTimeline& timeline, const TracedMessage& message) {
  const auto stamps = stampsOf(*message.record);
  std::vector<StageSpan> spans;
  int64_t from = timeline.startOf(message);
  for (size_t stage = 0; stage < kStages; ++stage) {
    if (stamps[stage] == 0) continue;
    const auto next = std::find_if(stamps.begin() + stage + 1, stamps.end(), [](auto stamp) { return stamp != 0; });
    const int64_t to = std::max(next == stamps.end() ? timeline.endOf(message) : timeline.timeOf(message.file, *next),
                                from + (stage == kWireStage));
    if (to > from) spans.push_back({stage, from, to});
    from = to;
  }
  return spans;
}

Json argumentsOf(const MessageRecord& record) {
  std::string rails;
  for (int rail = 0; rail < 64; ++rail) {
    if ((record.rails >> rail & 1) != 0) appendItem(rails, std::to_string(rail), " ");
  }
  Json arguments{{"bytes", record.bytes},
                 {"connection", text("{:016x}", record.connection)},
                 {"tag", record.tag},
                 {"slices", record.slices},
                 {"rails", rails}};
  if (record.ordinal != MessageRecord::kNoOrdinal) arguments["ordinal"] = record.ordinal;
  if ((record.flags & MessageRecord::kEager) != 0) arguments["eager"] = true;
  if ((record.flags & MessageRecord::kCredited) != 0) arguments["credited"] = true;
  if ((record.flags & MessageRecord::kReplayed) != 0) arguments["replayed"] = true;
  if (wasCutOff(record)) arguments["cut_off"] = true;
  return arguments;
}

Json sliceEvent(std::string_view name, size_t process, size_t thread, int64_t from, int64_t to) {
  Json event;
  event["ph"] = "X";
  event["name"] = name;
  event["pid"] = process;
  event["tid"] = thread;
  event["ts"] = microseconds(from);
  event["dur"] = microseconds(to - from);
  return event;
}

// Slices on one row must not overlap. Messages come in the order of their starts.
class RowAllocator {
 public:
  size_t take(int64_t from, int64_t to) {
    for (; !busy_.empty() && busy_.top().first < from; busy_.pop()) free_.insert(busy_.top().second);
    const size_t row = free_.empty() ? busy_.size() : free_.extract(free_.begin()).value();
    busy_.emplace(to, row);
    return row;
  }

 private:
  using Use = std::pair<int64_t, size_t>;  // until when, and which
  std::priority_queue<Use, std::vector<Use>, std::greater<>> busy_;
  std::set<size_t> free_;
};

class EventWriter {
 public:
  EventWriter(const MergedTimeline& timeline, const MessageSelection& selection)
      : timeline_(timeline), selected_(selection.begin(), selection.end()), lastThread_(timeline.files().size()) {
    for (size_t i = 0; i < timeline.files().size(); ++i) {
      add({{"ph", "M"},
           {"name", "process_name"},
           {"pid", i + 1},
           {"args", {{"name", plainAscii(nameOf(timeline.files()[i]))}}}});
    }
  }

  // Those of one process, peer and direction.
  void addGroup(std::span<const TracedMessage* const> messages) {
    const MessageRecord& first = *messages.front()->record;
    const std::string title = text("{} {}", isSend(first) ? "to" : "from", timeline_.peerOf(first));
    const size_t process = messages.front()->file + 1;
    const size_t firstThread = lastThread_ + 1;
    RowAllocator rows;
    for (const TracedMessage* message : messages) {
      const std::vector<StageSpan> spans = spansOf(timeline_, *message);
      const int64_t from = timeline_.startOf(*message);
      const int64_t to = spans.empty() ? from : spans.back().to;
      const size_t thread = firstThread + rows.take(from, to);
      if (thread > lastThread_) {
        lastThread_ = thread;
        add({{"ph", "M"},
             {"name", "thread_name"},
             {"pid", process},
             {"tid", thread},
             {"args", {{"name", plainAscii(title)}}}});
      }
      const std::string name =
          text("{}{}", isUnfinished(*message->record) ? "unfinished " : "", isSend(first) ? "send" : "receive");
      Json whole = sliceEvent(name, process, thread, from, to);
      whole["args"] = argumentsOf(*message->record);
      add(whole);
      for (const StageSpan& span : spans) {
        Json stage = sliceEvent(stageName(first.direction, span.stage), process, thread, span.from, span.to);
        if (span.stage == kWireStage) addFlow(*message, stage);
        add(stage);
      }
    }
  }

  // The events go between the brackets of the document's only array.
  std::string finish() && {
    const std::string document = Json{{"traceEvents", Json::array()},
                                      {"displayTimeUnit", "ns"},
                                      {"metadata", {{"braid_schema_version", kTraceSchema}}}}
                                     .dump() +
                                 '\n';
    const size_t inside = document.find(']');
    events_.insert(0, document, 0, inside).append(document, inside);
    return std::move(events_);
  }

 private:
  // Each event is dumped at once, because a tree of them all would take many times the memory of their text.
  void add(const Json& event) { appendItem(events_, event.dump(), ",\n"); }

  // Perfetto refuses a flow that ends before it starts.
  void addFlow(const TracedMessage& message, Json& event) const {
    if (!selected_.contains(message.partner) || message.partner->record->firstSlice == 0) return;
    const bool sends = isSend(*message.record);
    const TracedMessage& send = sends ? message : *message.partner;
    const auto firstSliceOf = [&](const TracedMessage& end) {
      return timeline_.timeOf(end.file, end.record->firstSlice);
    };
    if (firstSliceOf(*send.partner) <= firstSliceOf(send)) return;
    event["bind_id"] = text("0x{:x}", &send - timeline_.messages().data() + 1);
    event[sends ? "flow_out" : "flow_in"] = true;
  }

  const MergedTimeline& timeline_;
  const std::unordered_set<const TracedMessage*> selected_;
  size_t lastThread_;  // numbered after the processes, whose numbers would make them main threads
  std::string events_;
};

}  // namespace

std::string formatPerfetto(const MergedTimeline& timeline, MessageSelection selection) {
  const auto groupOf = [](const TracedMessage* message) {
    return std::tuple(message->file, message->record->peerRank, message->record->peerProcess,
                      message->record->direction);
  };
  std::ranges::sort(selection, {}, [&](const TracedMessage* m) { return std::pair(groupOf(m), timeline.startOf(*m)); });
  EventWriter writer(timeline, selection);
  for (auto first = selection.begin(); first != selection.end();) {
    const auto last =
        std::find_if(first, selection.end(), [&](auto* other) { return groupOf(other) != groupOf(*first); });
    writer.addGroup({first, last});
    first = last;
  }
  return std::move(writer).finish();
}

}  // namespace braid::trace
