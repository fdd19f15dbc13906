// A schedule as Braid runs it: round by round.
#pragma once

#include <span>

#include "collectives/schedule/execution_plan.h"

namespace braid::plan {

// "two-level: alltoall among 8 ranks, 1 chunk in a block, out of place, 176 steps"
std::string summaryOf(const collective::Schedule& schedule);

std::string drawText(const collective::Schedule& schedule, std::span<const collective::ExecutionPlan> rankPlans);

// A square of senders by receivers for each round. Throws if that is too much for a picture.
std::string drawSvg(const collective::Schedule& schedule, std::span<const collective::ExecutionPlan> rankPlans);

}  // namespace braid::plan
