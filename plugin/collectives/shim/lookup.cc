// For programs that look NCCL's functions up, as JAX and ctypes do.
//
// The loader takes the caller of dlsym from the return address, so other lookups must reach it by a tail call. This
// file is therefore always optimised, and never instrumented.
#include <dlfcn.h>

#include "collectives/runtime/nccl_library.h"
#include "collectives/shim/hooks.h"

namespace braid::collective {
namespace {

// Nothing if the lookup is none of Braid's business.
[[gnu::noinline]] std::optional<void*> lookUpHook(void* handle, const char* name) {
  void* const hook = hookFor(name);
  if (hook == nullptr) return std::nullopt;
  void* const real = findNcclFunction(name);
  void* const found = handle == RTLD_DEFAULT ? hook : loadersDlsym()(handle, name);
  // The shim exports functions that this NCCL may lack. Callers expect dlerror to say why they got none.
  if (real == nullptr && found == hook) return loadersDlsym()(RTLD_NEXT, name);
  return found != nullptr && found == real ? hook : found;
}

}  // namespace

Dlsym* loadersDlsym() {
  static std::atomic<void*> known;
  for (const char* version : {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"}) {
    if (known == nullptr) known = ::dlvsym(RTLD_NEXT, "dlsym", version);
  }
  return reinterpret_cast<Dlsym*>(known.load());
}

void* dlsymWithHooks(void* handle, const char* name) noexcept {
  // By hand, since a sanitizer looks up its own string functions through here.
  if (handle != RTLD_NEXT && name[0] == 'n' && name[1] == 'c' && name[2] == 'c' && name[3] == 'l') {
    if (const std::optional<void*> found = lookUpHook(handle, name)) return *found;
  }
  return loadersDlsym()(handle, name);
}

}  // namespace braid::collective
