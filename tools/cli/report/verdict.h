// What a job's records say went wrong. Pure, except for the time zone.
#pragma once

#include "cli/report/records.h"

namespace braid::report {

// A sentence or two for each cause: first those that stop a job, the earliest first, and then those that Braid rides
// out. It is empty if there was no fault.
std::vector<std::string> judge(const Job& job);

// "2026-12-31 23:59:07", in local time.
std::string dateAndTime(double time);

// "a, b, c and 4 more".
std::string someOf(const std::vector<std::string>& names);

}  // namespace braid::report
