#pragma once

#include "cli/bench/report.h"

namespace braid::bench {

// A self-contained SVG of the sizes that finished: the bandwidth, the spread across ranks, and each host's part in it.
// Empty if no size that moved any bytes did.
std::string plotReport(const BenchReport& report);

}  // namespace braid::bench
