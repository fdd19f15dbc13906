#include "cli/bench/script.h"

#include <algorithm>

#include "cli/bench/plan.h"
#include "cli/plan/source.h"
#include "collective/registry.h"

namespace braid::bench {

Script::Script(const std::string& source, int ranks) {
  const plan::Checked checked = plan::Checked::from({source, ranks});
  if (checked.schedule.ranks < 2) throw Error(Fault::kUsage, "{} has one rank; give a schedule with more", source);
  name = plainNameOf(checked.schedule);
  digest = checked.schedule.digest();
  routines = lower(checked.schedule, checked.order);
}

double Script::busShare() const {
  if (isTraffic()) return 1;
  const double passes = geometry().collective == collective::Collective::kAllReduce ? 2 : 1;
  return passes * (geometry().ranks - 1) / geometry().ranks;
}

std::vector<size_t> Script::sweep(const Options& options) const {
  constexpr size_t kLeastBytes = 16;
  if (isTraffic()) {
    size_t bytes = 0;
    for (const collective::Routine& routine : routines) {
      for (const collective::Stage& stage : routine.stages) {
        for (const collective::Transfer& transfer : stage.transfers) bytes += transfer.sends ? transfer.count : 0;
      }
    }
    return {std::max<size_t>(bytes / routines.size() / routines.size(), 1)};
  }
  std::vector<size_t> sizes = bench::sweep(options, geometry().ranks);
  for (size_t& size : sizes) size = std::max(size, kLeastBytes);
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  return sizes;
}

}  // namespace braid::bench
