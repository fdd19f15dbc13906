// How much CPU this process may count on.
#pragma once

#include <optional>
#include <string>

#include "base/environment.h"

namespace braid {

struct Cores {
  static Cores ofProcess(const Environment& environment, const std::string& sysfsRoot);

  // This rank's share, if `ranksOnMachine` are known to run on the same kernel.
  int share(int ranksOnMachine) const;

  int machine = 1;
  int affinity = 1;
  std::optional<double> quota;  // the cgroup's, in cores
  int launchedTogether = 1;     // the launcher's local ranks, which share that cgroup
};

}  // namespace braid
