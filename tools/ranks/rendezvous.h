// Connects the ranks that a launcher started to rank 0. Both calls throw, with the cause and the fix, after `timeout`.
//
// Rank 0 speaks first, with a banner derived from the job. So a rank sends nothing to a stranger that holds one of the
// ports, and rank 0 drops any caller that does not give the job's answer. This keeps jobs apart; it is no secret.
#pragma once

#include <vector>

#include "ranks/launcher.h"
#include "ranks/wire.h"

namespace braid::ranks {

// On rank 0. Returns a socket for each rank, by rank; its own is empty.
std::vector<Descriptor> admitRanks(const Launch& launch, Clock::duration timeout);

// On the others.
Descriptor joinRankZero(const Launch& launch, Clock::duration timeout);

}  // namespace braid::ranks
