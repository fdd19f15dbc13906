// The exported env tables, through which a profile's variables reach NCCL.
#include <nccl/env.h>

#include <cstdlib>

#include "abi/process.h"
#include "abi/process_tuning.h"

namespace braid::nccl {
namespace {

ncclResult_t initEnv2(uint8_t /*major*/, uint8_t /*minor*/, uint8_t /*patch*/, const char* /*suffix*/,
                      ncclDebugLogger_t logger) {
  return guarded([&] {
    if (logger != nullptr) useLogger(logger);
    starting("Braid's env plugin", supplyProfileVariables);
  });
}

ncclResult_t initEnv1(uint8_t major, uint8_t minor, uint8_t patch, const char* suffix) {
  return initEnv2(major, minor, patch, suffix, nullptr);
}

// NCCL keeps the values that it was given, so nothing is freed.
ncclResult_t finalizeEnv() { return ncclSuccess; }

// NCCL goes on asking after an init that failed.
const char* getEnv(const char* name) {
  if (name == nullptr) return nullptr;
  const char* const own = std::getenv(name);
  return own != nullptr ? own : suppliedVariable(name);
}

constexpr ncclEnv_v1_t kEnv1{"Braid", initEnv1, finalizeEnv, getEnv};
constexpr ncclEnv_v2_t kEnv2{"Braid", initEnv2, finalizeEnv, getEnv};

}  // namespace
}  // namespace braid::nccl

// The linker's version script decides which of these are exported.
#pragma GCC visibility push(default)
extern "C" {
constinit ncclEnv_v1_t ncclEnvPlugin_v1 = braid::nccl::kEnv1;
constinit ncclEnv_v2_t ncclEnvPlugin_v2 = braid::nccl::kEnv2;
}
#pragma GCC visibility pop
