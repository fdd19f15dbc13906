// Where the time went, in a few lines. Pure.
#pragma once

#include "cli/trace/perfetto.h"

namespace braid::trace {

// Of the selected messages, with what the files lack and how well the clocks are known.
std::string formatSummary(const MergedTimeline& timeline, MessageSelection selection);

}  // namespace braid::trace
