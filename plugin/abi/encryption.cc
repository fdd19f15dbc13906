#include "abi/encryption.h"

#include <dlfcn.h>
#include <link.h>

#include <cstring>
#include <span>
#include <string_view>

namespace braid::nccl {
namespace {

// Every release that has ncclSetEncryption holds one of these texts, and no call tells the two builds apart.
constexpr std::string_view kWithTls = "nccl-psk-v1";
constexpr std::string_view kWithoutTls = "built without TLS";
// The texts come well before the kernels, whose hundreds of megabytes should stay on the disk.
constexpr size_t kStep = 1 << 20;

struct Search {
  uintptr_t base = 0;
  bool found = false;
};

bool holds(std::string_view bytes, std::string_view words) {
  return ::memmem(bytes.data(), bytes.size(), words.data(), words.size()) != nullptr;
}

int searchLibrary(dl_phdr_info* library, size_t /*size*/, void* data) {
  Search& search = *static_cast<Search*>(data);
  if (library->dlpi_addr != search.base) return 0;
  for (const ElfW(Phdr) & segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & (PF_R | PF_W)) != PF_R) continue;
    const std::string_view all(reinterpret_cast<const char*>(library->dlpi_addr + segment.p_vaddr), segment.p_filesz);
    for (size_t at = 0; at < all.size(); at += kStep) {
      const std::string_view part = all.substr(at, kStep + kWithoutTls.size());
      search.found = holds(part, kWithTls);
      if (search.found || holds(part, kWithoutTls)) return 1;
    }
  }
  return 1;
}

}  // namespace

bool encryptsSockets(const void* inLibrary) {
  Dl_info where{};
  if (::dladdr(inLibrary, &where) == 0) return false;
  void* const library = ::dlopen(where.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
  Search search{reinterpret_cast<uintptr_t>(where.dli_fbase)};
  if (::dlsym(library, "ncclSetEncryption") != nullptr) ::dl_iterate_phdr(searchLibrary, &search);
  ::dlclose(library);
  return search.found;
}

}  // namespace braid::nccl
