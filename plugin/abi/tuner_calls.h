// What the exported tuner tables call, whatever their version. The plugin and `braid tune` each define these.
#pragma once

#include <nccl/common.h>

#include "tuner/choice.h"
#include "tuner/shape.h"

namespace braid::nccl {

ncclResult_t openTuner(const tuner::Layout& layout, ncclDebugLogger_t logger, void** context) noexcept;

// One of the offer's methods, or nothing to leave the choice to NCCL.
std::optional<tuner::Choice> advise(void* context, const tuner::Call& call, const tuner::Offer& offer) noexcept;

void closeTuner(void* context) noexcept;

}  // namespace braid::nccl
