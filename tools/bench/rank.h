// The life of one rank: the only kind of process that loads the plugin.
#pragma once

#include <optional>

#include "base/descriptor.h"
#include "bench/messages.h"

namespace braid::bench {

// Returns the exit status. `socket` leads to the coordinator.
int runRank(const Options& options, int rank, int ranks, Descriptor socket);

// Reads Braid's "bytes sent/received" log line. Returns nothing for any other line.
std::optional<std::vector<RailBytes>> parseRailLine(std::string_view line);

}  // namespace braid::bench
