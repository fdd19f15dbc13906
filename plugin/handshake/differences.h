// Telling the user how two hosts' rails differ. The words depend on the hosts alone, so that all of their connections
// share one warning.
#pragma once

#include "common/log.h"
#include "handshake/messages.h"

namespace braid {

// Says nothing if they have as many of this kind.
void warnOfRailCounts(const Introduction& mine, const Introduction& theirs, bool rdma, Log& log);
void warnOfMtus(const Introduction& mine, const Introduction& theirs, Log& log);

// For hosts whose RDMA ports make no pair.
std::string describeIncompatiblePorts(const Introduction& mine, const Introduction& theirs);

}  // namespace braid
