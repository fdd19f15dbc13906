// The process that --hosts starts on each host. It starts that host's ranks, tells the coordinator how each one ends,
// and kills them when its line to the coordinator ends. It never loads the plugin.
#pragma once

#include <string_view>

namespace braid::bench {

// Returns the exit status.
int runKeeper(std::string_view packedOrders);

}  // namespace braid::bench
