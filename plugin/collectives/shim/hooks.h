// Braid stands between a program and NCCL, since only there can it see groups, the order of operations, and aborts.
#pragma once

#include <string_view>

namespace braid::collective {

// What stands in for a function of NCCL's. Null if Braid leaves that one alone.
void* hookFor(std::string_view name);

// Makes the libraries that are loaded now call the hooks, unless the shim has been preloaded and they do so already.
void installHooks();
void noteHooksArePreloaded();
bool areHooksPreloaded();

// As dlsym, but it gives the hooks in place of NCCL's functions.
void* dlsymWithHooks(void* handle, const char* name) noexcept;

}  // namespace braid::collective
