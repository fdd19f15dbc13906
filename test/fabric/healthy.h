// Random clusters with nothing wrong, on which Braid must do as stock NCCL does.
#pragma once

#include "job.h"

namespace braid::fabric {

enum class Load {
  kLarge,  // a NIC, its PCIe link, the GPU or the proxy limits the throughput
  kSmall,  // round trips take the time
};

struct HealthyCluster {
  // How many last for about this long, and for enough of the proxy's loops that their phases even out.
  int iterationsIn(Nanoseconds time) const;

  Setup setup;
  std::string description;
};

HealthyCluster drawHealthyCluster(uint64_t seed, Load load);

}  // namespace braid::fabric
