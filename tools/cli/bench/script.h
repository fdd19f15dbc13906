// The schedule of --schedule, checked and ready to run. The coordinator and each rank read it for themselves.
#pragma once

#include "cli/bench/options.h"
#include "collective/routine.h"

namespace braid::bench {

struct Script {
  // `ranks` is 0 if the schedule may decide.
  Script(const std::string& source, int ranks);

  const collective::Geometry& geometry() const { return routines.front(); }
  bool isTraffic() const { return geometry().collective == collective::Collective::kTraffic; }
  // The share of a rank's buffer that crosses the network, as nccl-tests counts it.
  double busShare() const;
  // As `sweep`, but with no empty size. Traffic has one: that of what a rank sends, on average.
  std::vector<size_t> sweep(const Options& options) const;

  std::string name;
  uint64_t digest;
  std::vector<collective::Routine> routines;
};

}  // namespace braid::bench
