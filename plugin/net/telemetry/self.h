#pragma once

#include "common/clock.h"
#include "common/environment.h"
#include "net/telemetry/identity.h"

namespace braid::telemetry {

// This process, under a new random name.
Identity identifySelf(const Environment& environment);

// What the launcher calls the job, or nothing.
std::string launchersJob(const Environment& environment);

// A forked child has its parent's counters and trace in its memory, and must leave them alone.
bool isThisProcess(const Identity& identity);

std::string_view braidVersion();

constexpr Stamp stampOf(Time time) { return time.time_since_epoch().count(); }

}  // namespace braid::telemetry
