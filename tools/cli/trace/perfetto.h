// A timeline in the Trace Event JSON that Perfetto opens. Pure.
#pragma once

#include "cli/trace/timeline.h"

namespace braid::trace {

inline constexpr int kTraceSchema = 1;

using MessageSelection = std::vector<const MergedTimeline::TracedMessage*>;

// A process for each file, with as many rows for each peer and direction as it had messages under way.
std::string formatPerfetto(const MergedTimeline& timeline, MessageSelection selection);

}  // namespace braid::trace
