// Turns one process's counters into rates and percentiles, peer by peer. Pure.
#pragma once

#include <map>

#include "cli/top/counters.h"
#include "cli/top/snapshot.h"

namespace braid::top {

class RateHistory {
 public:
  // The process at `now`, with the rates since the call before. It is running unless its heartbeat says otherwise.
  ProcessSnapshot advance(CountersCopy counters, telemetry::Stamp now);

  // Of the last call.
  const std::optional<CountersCopy>& counters() const { return before_; }

 private:
  using Histogram = std::array<double, telemetry::Latencies::kBuckets>;

  std::optional<CountersCopy> before_;
  telemetry::Stamp beforeAt_ = 0;
  std::map<uint64_t, Histogram> latencies_;  // of sends, by peer, with the past fading
};

}  // namespace braid::top
