// A copy of one process's counters. Pure.
#pragma once

#include <span>
#include <vector>

#include "net/telemetry/counters_layout.h"

namespace braid::top {

// Every enum, count and stamp is in range. Texts are still anyone's, and a route's `rail` may be past the rails.
struct CountersCopy {
  telemetry::Identity self;
  telemetry::Stamp startedAt = 0;
  std::string braidVersion;
  std::string sysfsRoot;
  telemetry::ProcessRecord process;
  std::vector<telemetry::RailRecord> rails;
  std::vector<telemetry::ConnectionRecord> connections;  // the open ones
  size_t unreadable = 0;                                 // records that were being written, out of range or cut off
};

// Reads a segment, which its owner may be writing, or the start of one. `bytes` is aligned to 8. Throws Error if it is
// no segment of this version, or larger than one.
CountersCopy readCounters(std::span<const std::byte> bytes);

}  // namespace braid::top
