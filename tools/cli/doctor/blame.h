// From what the links delivered to whose fault it is. Pure.
#pragma once

#include "cli/doctor/cluster.h"
#include "cli/doctor/options.h"

namespace braid::doctor {

// Sets what each working link should deliver, going by its like, and whether it is slow.
void judge(Cluster& cluster, const Options& options);

// Explains the dead and the slow links with as few causes as the evidence allows.
void blameLinks(const Cluster& cluster, Findings& findings);

}  // namespace braid::doctor
