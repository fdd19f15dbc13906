#pragma once

#include <nccl/common.h>

#include <memory>

#include "net/telemetry/profiler.h"

namespace braid::nccl {

// Gives each message to `callback` as one of NCCL's own two kinds of network event, which profilers already know.
std::shared_ptr<const telemetry::Profiler> makeProfiler(ncclProfilerCallback_t callback);

}  // namespace braid::nccl
