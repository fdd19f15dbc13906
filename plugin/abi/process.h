// One engine for the life of the process, and NCCL's logger.
#pragma once

#include <nccl/common.h>

#include "net/engine.h"

namespace braid::nccl {

// Makes the engine on first use. A counted client must be detached again; v8 to v10 have none.
void attach(ncclDebugLogger_t logger, bool counted);
void detach();

Engine& engine();

// Only the net table is told a communicator's class. One thread starts that table, and then the RMA table.
void noteTrafficClass(uint64_t commId, int trafficClass);
int trafficClassOf(uint64_t commId);

// The log, for what works with no engine. `subsystem` is a flag of NCCL's logger.
void useLogger(ncclDebugLogger_t logger);
void say(Severity severity, unsigned long subsystem, std::string_view words);

// NCCL by default shows no warning, so this writes to standard error unless the log will be seen.
void showStartFailure(const char* part, const Error& error);

template <typename Start>
decltype(auto) starting(const char* part, Start start) {
  try {
    return start();
  } catch (const Error& error) {
    showStartFailure(part, error);
    throw;
  }
}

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
