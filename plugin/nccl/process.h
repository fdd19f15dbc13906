// The plugin's only global state: one engine for the life of the process, and NCCL's logger.
#pragma once

#include <nccl/common.h>

#include "engine/engine.h"

namespace braid::nccl {

// Makes the engine on first use. A counted client must be detached again; v8 to v10 have none.
void attach(ncclDebugLogger_t logger, bool counted);
void detach();

Engine& engine();

// For a catch block: logs the exception in flight, and gives its result code.
ncclResult_t reportFailure() noexcept;

// No exception crosses into NCCL.
template <typename Body>
ncclResult_t guarded(Body body) noexcept {
  try {
    body();
    return ncclSuccess;
  } catch (...) {
    return reportFailure();
  }
}

}  // namespace braid::nccl
