// Works out from what the links delivered which port, link or rail is at fault. Pure.
#pragma once

#include "cli/doctor/cluster.h"
#include "cli/doctor/doctor.h"

namespace braid::doctor {

// Sets what each working link should deliver, going by its like, and whether it is slow.
void markSlowLinks(ClusterModel& cluster, const DoctorOptions& options);

// Explains the dead and the slow links with as few causes as the evidence allows.
void diagnoseLinks(const ClusterModel& cluster, Findings& findings);

}  // namespace braid::doctor
