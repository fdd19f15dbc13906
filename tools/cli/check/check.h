// `braid check`: whether Braid is right on this cluster, and whether it helps.
#pragma once

#include "cli/measure/job.h"

namespace braid::check {

struct CheckOptions : measure::JobOptions {
  std::string plot = "braid-check.svg";
  int failoverSeconds = 0;  // 0: no failover
};

// Returns the status to exit with.
int run(const CheckOptions& options);

}  // namespace braid::check
