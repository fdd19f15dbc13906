// What all of NCCL's plugin interfaces share. Only values and layouts are NCCL's: its headers are not needed to build.
#pragma once

#include <cstddef>
#include <cstdint>

enum ncclResult_t : int {
  ncclSuccess = 0,
  ncclUnhandledCudaError = 1,
  ncclSystemError = 2,    // something local failed
  ncclInternalError = 3,  // a bug
  ncclInvalidArgument = 4,
  ncclInvalidUsage = 5,
  ncclRemoteError = 6,  // the peer or the fabric failed
  ncclInProgress = 7,   // not for plugins: most of NCCL reads it as success
};

enum ncclDebugLogLevel : int {
  NCCL_LOG_NONE = 0,
  NCCL_LOG_VERSION = 1,
  NCCL_LOG_WARN = 2,
  NCCL_LOG_INFO = 3,
  NCCL_LOG_ABORT = 4,
  NCCL_LOG_TRACE = 5,
};

// The logger's `flags`: the subsystems that NCCL_DEBUG_SUBSYS selects.
inline constexpr unsigned long NCCL_INIT = 0x1;
inline constexpr unsigned long NCCL_NET = 0x10;
inline constexpr unsigned long NCCL_TUNING = 0x40;
inline constexpr unsigned long NCCL_ENV = 0x80;
inline constexpr unsigned long NCCL_ALL = ~0UL;

// `format` and what follows it are printf's.
using ncclDebugLogger_t = void (*)(ncclDebugLogLevel level, unsigned long flags, const char* file, int line,
                                   const char* format, ...);

// `type` 0 starts an event under `parent` and writes `*event`; 1 stops it.
using ncclProfilerCallback_t = ncclResult_t (*)(void** event, int type, void* parent, int64_t pluginId, void* data);

// For layout assertions: true if `field` of `Struct` occupies `bytes` bytes from `offset`.
#define NCCL_ABI_FIELD(Struct, field, offset, bytes) \
  (offsetof(Struct, field) == (offset) && sizeof(Struct::field) == (bytes))
