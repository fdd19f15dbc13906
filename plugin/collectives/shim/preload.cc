// What makes libbraid-shim.so of the collective library. It is compiled as lookup.cc is, and for the same reason.
#include <dlfcn.h>

#include "collectives/shim/comm_table.h"
#include "collectives/shim/hooks.h"

namespace braid::collective {
namespace {

[[gnu::constructor]] void start() {
  noteHooksArePreloaded();
  CommTable::get().setRouting(true);
}

// A process must have one copy of the hooks' state, so a program that opens libbraid.so gets the shim's functions.
[[gnu::noinline]] void* lookUpOwn(void* handle, const char* name) {
  void* const own = loadersDlsym()(RTLD_DEFAULT, name);
  void* const found = loadersDlsym()(handle, name);
  return found != nullptr && own != nullptr ? own : found;
}

}  // namespace
}  // namespace braid::collective

extern "C" [[gnu::visibility("default")]] void* dlsym(void* handle, const char* name) noexcept {
  const bool isBraids = name[0] == 'b' && name[1] == 'r' && name[2] == 'a' && name[3] == 'i' && name[4] == 'd';
  if (isBraids && handle != RTLD_NEXT && handle != RTLD_DEFAULT) return braid::collective::lookUpOwn(handle, name);
  return braid::collective::dlsymWithHooks(handle, name);
}
