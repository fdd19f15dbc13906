#pragma once

#include "cli/doctor/cluster.h"

namespace braid::doctor {

inline constexpr std::array kGradeNames = {"error", "warning", "note"};

// One host in full, or several in short; then the findings.
std::string textReport(const ClusterModel& cluster, const Findings& findings);

std::string jsonReport(const ClusterModel& cluster, const Findings& findings, int status);

}  // namespace braid::doctor
