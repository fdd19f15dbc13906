// How soon one iteration could end at best. Times are in seconds.
#pragma once

#include "job.h"

namespace braid::fabric {

// The time that the busiest NIC, or the busiest leaf's links to the spines, need for the payload and its headers.
// A rank has all of its primary NICs. `lostUplinks` is how many links' worth of rate the worst leaf lacks.
double capacityBound(const sim::NetworkOptions& network, const Placement& placement, std::span<const Stream> streams,
                     double lostUplinks);

// For ranks with a port each: the busiest port, given the ranks' delays and the order of each channel's batches.
double orderBound(const sim::NetworkOptions& network, std::span<const Stream> streams,
                  const std::map<int, Nanoseconds>& delays);

inline double seconds(Nanoseconds time) { return std::chrono::duration<double>(time).count(); }

}  // namespace braid::fabric
