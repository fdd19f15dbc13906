// The stages of a message, which lie between its stamps.
#pragma once

#include "net/telemetry/trace_layout.h"

namespace braid::trace {

inline constexpr size_t kStages = 5;
inline constexpr size_t kWireStage = 2;  // from the first slice to the last

inline bool isSend(const telemetry::MessageRecord& message) { return message.direction == telemetry::Direction::kSend; }
inline bool isUnfinished(const telemetry::MessageRecord& message) {
  return (message.flags & telemetry::MessageRecord::kUnfinished) != 0;
}
inline bool wasCutOff(const telemetry::MessageRecord& message) {
  return (message.flags & telemetry::MessageRecord::kCutOff) != 0;
}

// Stage i lasts from stamp i to stamp i + 1.
inline std::array<telemetry::Stamp, kStages + 1> stampsOf(const telemetry::MessageRecord& message) {
  return {message.offered, message.taken, message.firstSlice, message.lastSlice, message.done, message.reported};
}

// The index of the last stamp that is set, which for an unfinished message is the stage that it is in.
inline size_t lastStampOf(const telemetry::MessageRecord& message) {
  const auto stamps = stampsOf(message);
  size_t last = kStages;
  while (last > 0 && stamps[last] == 0) --last;
  return last;
}

// Nanoseconds in each stage that has ended.
inline std::array<double, kStages> stageTimesOf(const telemetry::MessageRecord& record) {
  const auto stamps = stampsOf(record);
  std::array<double, kStages> times{};
  for (size_t begun = 0, next = 1; next < stamps.size(); ++next) {
    if (stamps[next] == 0) continue;
    if (stamps[begun] != 0) times[begun] = static_cast<double>(stamps[next] - stamps[begun]);
    begun = next;
  }
  return times;
}

constexpr std::string_view stageName(telemetry::Direction direction, size_t stage) {
  constexpr std::array<std::string_view, kStages> kOfSends{"waiting for a buffer", "waiting for credit", "on the wire",
                                                           "waiting for acknowledgement", "waiting for NCCL"};
  constexpr std::array<std::string_view, kStages> kOfReceives{"being posted", "waiting for data", "arriving",
                                                              "copying to the GPU", "waiting for NCCL"};
  return (direction == telemetry::Direction::kSend ? kOfSends : kOfReceives)[stage];
}

}  // namespace braid::trace
