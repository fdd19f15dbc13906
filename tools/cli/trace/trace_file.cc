#include "cli/trace/trace_file.h"

#include <cstring>
#include <map>
#include <tuple>

#include "cli/trace/stages.h"
#include "common/error.h"

namespace braid::trace {
namespace {

using telemetry::MessageRecord;

bool isPlausible(const telemetry::ClockPair& pair) {
  return pair.steady >= 0 && pair.steady <= kLatestStamp && pair.wall >= 0 && pair.wall <= 4 * kLatestStamp;
}

bool isPlausible(const MessageRecord& message) {
  telemetry::Stamp latest = 0;
  for (const telemetry::Stamp stamp : stampsOf(message)) {
    if (stamp != 0 && stamp < latest) return false;
    latest = std::max(latest, stamp);
  }
  return latest > 0 && latest <= kLatestStamp && message.direction <= telemetry::Direction::kReceive;
}

telemetry::TraceHeader headerOf(std::span<const std::byte> bytes) {
  telemetry::TraceHeader header;
  if (!bytes.empty()) std::memcpy(&header, bytes.data(), std::min(bytes.size(), sizeof header));
  if (header.magic != telemetry::kTraceMagic) {
    throw Error(Fault::kUsage, "this is no trace of Braid's; name the files that the job left in BRAID_TRACE_DIR");
  }
  if (header.version == 0 || header.version > telemetry::kTraceVersion) {
    throw Error(Fault::kUsage,
                "it is of version {}, not 1 to {}; use the braid command that came with the job's plugin",
                header.version, telemetry::kTraceVersion);
  }
  if (bytes.size() < sizeof header) throw Error(Fault::kUsage, "it ends within its header; copy it again");
  if (bytes.size() > kMostTraceBytes) {
    throw Error(Fault::kUsage, "it is over the limit of {} MiB; lower BRAID_TRACE_MB", kMostTraceBytes >> 20);
  }
  if (!isPlausible(header.started) || !isPlausible(header.flushed)) {
    throw Error(Fault::kUsage, "its header is damaged; copy it again");
  }
  return header;
}

// A message that was recorded unfinished may be recorded again. Without an ordinal, its start tells it from others.
void dropRepeats(std::vector<MessageRecord>& messages) {
  const auto keyOf = [](const MessageRecord& message) {
    const telemetry::Stamp start = message.ordinal == MessageRecord::kNoOrdinal ? message.offered : 0;
    return std::tuple(message.connection, message.direction, message.tag, message.ordinal, start);
  };
  std::map<decltype(keyOf(messages.front())), MessageRecord*> unfinished;
  for (MessageRecord& message : messages) {
    if (const auto earlier = unfinished.find(keyOf(message)); earlier != unfinished.end()) {
      earlier->second->serial = 0;
      unfinished.erase(earlier);
    }
    if (isUnfinished(message)) unfinished[keyOf(message)] = &message;
  }
  std::erase_if(messages, [](const MessageRecord& message) { return message.serial == 0; });
}

}  // namespace

LoadedTrace readTrace(std::span<const std::byte> bytes, size_t mostMessages) {
  LoadedTrace file{headerOf(bytes)};
  const std::span<const std::byte> records = bytes.subspan(sizeof file.header);
  const size_t count = records.size() / sizeof(MessageRecord);
  file.truncated =
      records.size() % sizeof(MessageRecord) != 0 || count < std::min(file.header.written, file.header.capacity);
  for (size_t i = 0; i < count; ++i) {
    MessageRecord message;
    std::memcpy(&message, &records[i * sizeof message], sizeof message);
    if (message.serial == 0) continue;
    if (isPlausible(message)) {
      file.messages.push_back(message);
    } else {
      ++file.damaged;
    }
  }
  std::ranges::sort(file.messages, {}, &MessageRecord::serial);
  dropRepeats(file.messages);
  file.skipped = file.messages.size() - std::min(file.messages.size(), mostMessages);
  file.messages.erase(file.messages.begin(), file.messages.begin() + file.skipped);
  file.messages.shrink_to_fit();
  return file;
}

std::string nameOf(const LoadedTrace& file) {
  const telemetry::Identity& self = file.header.self;
  return self.rank >= 0 ? text("rank {} on {}", self.rank, self.host.view())
                        : text("pid {} on {}", self.pid, self.host.view());
}

}  // namespace braid::trace
