// How much CPU this process may count on.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/environment.h"

namespace braid {

struct Cores {
  static Cores ofProcess(const Environment& environment, const std::string& sysfsRoot);

  // This rank's share, if `sharers` are known to have the same affinity.
  int share(int sharers) const;

  int machine = 1;
  int affinity = 1;
  uint64_t affinityDigest = 0;  // equal for processes that may run on the same cores
  std::optional<double> quota;  // the cgroup's, in cores
  int launchedTogether = 1;     // the launcher's local ranks, which share that cgroup
};

}  // namespace braid
