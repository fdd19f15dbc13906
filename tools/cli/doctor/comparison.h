// What must be alike on all hosts. Pure.
#pragma once

#include "cli/doctor/cluster.h"

namespace braid::doctor {

// Versions, settings, profiles and rails. Each finding names the hosts that are in the minority.
void compareHosts(const ClusterModel& cluster, Findings& findings);

}  // namespace braid::doctor
