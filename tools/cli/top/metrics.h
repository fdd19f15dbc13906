// A host's snapshot in Prometheus's text format. Pure.
#pragma once

#include "cli/top/snapshot.h"

namespace braid::top {

// No label names a peer, a pid or a job, and a metric's series beyond these are left out.
inline constexpr size_t kMostSeries = 1024;

std::string formatMetrics(const Snapshot& snapshot);

}  // namespace braid::top
