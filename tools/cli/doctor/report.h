#pragma once

#include "cli/doctor/cluster.h"

namespace braid::doctor {

inline constexpr std::array kGradeNames = {"error", "warning", "note"};

// One host in full, or several in short; then the findings.
std::string textReport(const Cluster& cluster, const Findings& findings);

std::string jsonReport(const Cluster& cluster, const Findings& findings, int status);

}  // namespace braid::doctor
