// NCCL's env plugin interface, v1 and v2. A plugin exports one table for each version, as `ncclEnvPlugin_vN`.
#pragma once

#include "nccl/common.h"

// `init` is told NCCL's release. NCCL then calls getEnv in place of getenv, and keeps what it returns.
struct ncclEnv_v1_t {
  const char* name;
  ncclResult_t (*init)(uint8_t major, uint8_t minor, uint8_t patch, const char* suffix);
  ncclResult_t (*finalize)();
  const char* (*getEnv)(const char* name);
};

// Adds the logger.
struct ncclEnv_v2_t {
  const char* name;
  ncclResult_t (*init)(uint8_t major, uint8_t minor, uint8_t patch, const char* suffix, ncclDebugLogger_t logger);
  ncclResult_t (*finalize)();
  const char* (*getEnv)(const char* name);
};

// The layouts on 64-bit Linux, as NCCL's own builds have them.
// clang-format off
#define AT(field, offset, bytes) NCCL_ABI_FIELD(T, field, offset, bytes)
namespace nccl_abi_layout {

template <class T>
constexpr bool kEnv =
    AT(name, 0, 8) && AT(init, 8, 8) && AT(finalize, 16, 8) && AT(getEnv, 24, 8);

static_assert(kEnv<ncclEnv_v1_t> && sizeof(ncclEnv_v1_t) == 32);
static_assert(kEnv<ncclEnv_v2_t> && sizeof(ncclEnv_v2_t) == 32);

}  // namespace nccl_abi_layout
#undef AT
// clang-format on
