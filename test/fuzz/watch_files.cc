// What `braid top` and `braid trace` read: whatever is accepted can be shown, and all that is shown is text.
#include <nlohmann/json.hpp>

#include "cli/top/frame.h"
#include "cli/top/history.h"
#include "cli/top/metrics.h"
#include "cli/top/snapshot_json.h"
#include "cli/trace/summary.h"
#include "common/error.h"
#include "target.h"

namespace braid::fuzz {
namespace {

constexpr telemetry::Stamp kSecond = 1'000'000'000;

void requireLines(std::string_view page) {
  for (const std::string_view line : split(page, "\n")) requireText(line);
}

// Returns the plain frame.
std::string showEveryWay(const top::Snapshot& snapshot, size_t width) {
  const std::vector<top::RootCause> roots = top::findRoots(snapshot, 2);
  const top::FrameContent scene{snapshot, roots, 2};
  for (size_t page = 0; page < top::View::kPages; ++page) {
    top::View view{page, 3};
    for (const top::TextLine& line : top::screenFrame(scene, view, width, 12)) {
      requireText(line.text);
      require(line.text.size() <= width, "a line fits the screen");
    }
  }
  requireLines(top::formatMetrics(snapshot));
  const std::string json = top::formatJson(snapshot, roots);
  require(top::readSnapshots(std::as_bytes(std::span(json))).size() == 1, "a snapshot reads back");
  std::string frame = top::plainFrame(scene, 1000, 20);
  requireLines(frame);
  return frame;
}

// The head of a segment, without its unused rails, which an input would spend most of its bytes on.
constexpr size_t kRailsInInput = 2;
constexpr size_t kBeforeGap =
    offsetof(telemetry::Segment, rails) + kRailsInInput * sizeof(telemetry::Published<telemetry::RailRecord>);
constexpr size_t kGap = offsetof(telemetry::Segment, connections) - kBeforeGap;

top::Snapshot snapshotOf(std::string_view input) {
  std::string spread(input);
  if (spread.size() > kBeforeGap) spread.insert(kBeforeGap, kGap, '\0');
  std::vector<uint64_t> aligned(spread.size() / 8 + 1);
  spread.copy(reinterpret_cast<char*>(aligned.data()), spread.size());
  top::CountersCopy counters = top::readCounters(std::as_bytes(std::span(aligned)).first(spread.size()));

  // Rates come from two readings.
  top::CountersCopy earlier = counters;
  std::ranges::reverse(earlier.rails);
  for (telemetry::ConnectionRecord& record : earlier.connections) record.bytes /= 2;
  top::RateHistory history;
  history.advance(std::move(earlier), 9 * kSecond);
  return {.processes = {history.advance(std::move(counters), 10 * kSecond)}};
}

std::string runCounters(std::string_view input) {
  top::Snapshot snapshot;
  try {
    snapshot = snapshotOf(input);
  } catch (const Error& error) {
    requireText(error.what());
    return error.what();
  }
  return showEveryWay(snapshot, 1 + input.size() % 150);
}

telemetry::Identity identityOf(uint64_t process, std::string_view host) {
  telemetry::Identity identity{process, 100, static_cast<int32_t>(process)};
  identity.host.set(host);
  return identity;
}

std::string countersWith(telemetry::Wait wait, uint32_t version = telemetry::kCountersVersion) {
  telemetry::RailRecord rail{.sent = 5000, .speedMbps = 100, .up = 1};
  rail.name.set("eth0");
  telemetry::ConnectionRecord connection{.id = 7,
                                         .peer = identityOf(2, "b\x1b[2J\"\n"),
                                         .waitingSince = kSecond,
                                         .lastFailoverAt = 8 * kSecond,
                                         .bytes = 5000,
                                         .wait = wait,
                                         .routeCount = 2};
  connection.latencies.add(40'000);
  connection.routes[1].state = telemetry::RouteStatus::kDown;
  const uint64_t atRest = 2;
  std::string preamble = packed(telemetry::kCountersMagic, version, uint32_t{1}, identityOf(1, "a"), kSecond);
  preamble.resize(sizeof(telemetry::Preamble));
  return preamble + packed(atRest, telemetry::ProcessRecord{.heartbeat = 10 * kSecond, .connectionSlots = 1}) +
         packed(atRest, rail, atRest, rail, atRest, connection);
}

std::vector<Seed> counterSeeds() {
  return {{countersWith(telemetry::Wait::kData), R"(out of sight, to rank 2 on b\x1b[2J"\x0a)"},
          {countersWith(telemetry::Wait::kRoute), "no route works"},
          {countersWith(telemetry::Wait::kGpu), "waits for its GPU"},
          {countersWith(telemetry::Wait::kNothing, 9), "of version 9"}};
}

std::string runSnapshots(std::string_view input) {
  top::Snapshot snapshot;
  try {
    snapshot = top::join(top::readSnapshots(std::as_bytes(std::span(input))));
  } catch (const Error& error) {
    requireText(error.what());
    return error.what();
  }
  snapshot.notes.resize(std::min<size_t>(snapshot.notes.size(), 1));
  for (std::string& note : snapshot.notes) note.resize(std::min<size_t>(note.size(), 100));  // joining lengthens them
  return showEveryWay(snapshot, 1 + input.size() % 150);
}

std::vector<Seed> snapshotSeeds() {
  top::Snapshot first = snapshotOf(countersWith(telemetry::Wait::kData));
  first.hosts = {"a"};
  first.rails = {{.host = "a", .name = "eth0", .nic = {{"rx_dropped", "drop", 3, 1}}}};
  top::Snapshot second = first;
  std::swap(second.processes[0].who, second.processes[0].peers[0].who);
  const std::string one = top::formatJson(first, {});
  return {{one, "out of sight"},
          {"\xef\xbb\xbf 0: " + one + "\r\n 1: " + top::formatJson(second, {}), "A CYCLE"},
          {one.substr(0, 90), "cut off"}};
}

// An input is the files of up to three processes: each has its length in front.
std::string runTraces(std::string_view bytes) {
  std::vector<trace::LoadedTrace> files;
  try {
    for (Input input(bytes); files.empty() || (files.size() < 3 && !input.empty());)
      files.push_back(trace::readTrace(std::as_bytes(std::span(input.bytes(input.take<uint16_t>())))));
  } catch (const Error& error) {
    requireText(error.what());
    if (files.empty()) return error.what();
  }
  const trace::MergedTimeline timeline(std::move(files));
  trace::MessageSelection all;
  for (const trace::MergedTimeline::TracedMessage& message : timeline.messages()) all.push_back(&message);
  require(nlohmann::json::accept(trace::formatPerfetto(timeline, all)), "the merged trace is JSON");
  std::string summary = trace::formatSummary(timeline, all);
  requireLines(summary);
  return summary;
}

// It sends on the connection of its own number, and receives on its peer's.
std::string traceOf(uint64_t self, uint64_t peer, telemetry::Stamp late, uint8_t flags = 0) {
  const telemetry::TraceHeader header{.exited = 1,
                                      .self = identityOf(self, text("h{}\"\x1b", self)),
                                      .started = {kSecond, kSecond},
                                      .flushed = {3 * kSecond, 3 * kSecond}};
  const auto message = [&](uint64_t serial, uint64_t connection, telemetry::Direction direction, telemetry::Stamp at) {
    return telemetry::MessageRecord{serial, connection, 0,        peer,  100,  0, at, at + 1,    at + 2,
                                    at + 5, at + 900,   at + 999, 0b101, 4096, 0, 2,  direction, flags};
  };
  const std::string file = packed(header, message(1, self, telemetry::Direction::kSend, 2 * kSecond + late),
                                  message(2, peer, telemetry::Direction::kReceive, 2 * kSecond + late + 500));
  return packed(static_cast<uint16_t>(file.size())) + file;
}

std::vector<Seed> traceSeeds() {
  return {{traceOf(1, 2, 0) + traceOf(2, 1, 70'000), "its wall clock was 70.0us ahead"},
          {traceOf(1, 2, 0, telemetry::MessageRecord::kUnfinished), "Unfinished"},
          {packed(uint16_t{9}) + "{}", "no trace of Braid's"}};
}

}  // namespace

const Target kCounters{"counters", runCounters, counterSeeds};
const Target kSnapshots{"snapshots", runSnapshots, snapshotSeeds};
const Target kTraces{"traces", runTraces, traceSeeds};

}  // namespace braid::fuzz
