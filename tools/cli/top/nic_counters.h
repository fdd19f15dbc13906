// What a NIC itself counts, as sysfs shows it.
#pragma once

#include "cli/top/snapshot.h"

namespace braid::top {

// Those that the rail has, of a fixed list.
std::vector<NicCounter> readNicCounters(const std::string& sysfsRoot, const telemetry::RailRecord& rail);

}  // namespace braid::top
