// Which links to check when. Pure, but for the clock.
#pragma once

#include <functional>

#include "cli/doctor/cluster.h"
#include "cli/doctor/doctor.h"

namespace braid::doctor {

// Checks the links with these indices at the same time, for so long in each direction.
using CheckLinks = std::function<void(const std::vector<size_t>& links, std::chrono::milliseconds duration)>;

// Fills `cluster.links`: every pair of hosts in rounds, and then the doubtful links again, each with its hosts to
// itself.
void surveyLinks(ClusterModel& cluster, const DoctorOptions& options, const CheckLinks& check, Findings& findings);

}  // namespace braid::doctor
