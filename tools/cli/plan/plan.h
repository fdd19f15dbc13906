// `braid plan`: checks, draws and writes schedules. Each returns the status to exit with.
#pragma once

#include "cli/plan/source.h"

namespace braid::plan {

int check(const ScheduleSource& source, bool json);

// As text, or as a picture if `svgPath` is not empty.
int show(const ScheduleSource& source, std::optional<int> rank, const std::string& svgPath);

// With no format, a path that ends in .et means Chakra. With no path, XML goes to standard output.
int write(const ScheduleSource& source, const std::string& format, const std::string& path);

}  // namespace braid::plan
