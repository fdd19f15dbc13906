// One process's trace file. Pure.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "net/telemetry/trace_layout.h"

namespace braid::trace {

inline constexpr size_t kMostTraceBytes = (size_t{4} << 30) + sizeof(telemetry::TraceHeader);

// Every stamp is from 0 to this, and the wall clock is at most 4 times that, so that sums of a few cannot overflow.
inline constexpr telemetry::Stamp kLatestStamp = telemetry::Stamp{1} << 60;

struct LoadedTrace {
  telemetry::TraceHeader header;
  std::vector<telemetry::MessageRecord> messages;  // each once, in the order of writing; stamps never go backwards
  bool truncated = false;
  size_t damaged = 0;  // records
  size_t skipped = 0;  // the oldest, beyond `mostMessages`
};

// Reads as far as the bytes go. Throws Error if they have no whole header of this version, or are too many.
LoadedTrace readTrace(std::span<const std::byte> bytes, size_t mostMessages = SIZE_MAX);

// "rank 3 on gpu07", or by its pid.
std::string nameOf(const LoadedTrace& file);

}  // namespace braid::trace
