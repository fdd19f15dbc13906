// Binds the libraries of a running program to the hooks, by rewriting the entries that the loader filled for them.
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <mutex>

#include "collectives/runtime/nccl_library.h"
#include "collectives/shim/hooks.h"
#include "common/error.h"

namespace braid::collective {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kCallEntry = R_X86_64_JUMP_SLOT;
#elif defined(__aarch64__)
constexpr uint64_t kCallEntry = R_AARCH64_JUMP_SLOT;
#else
constexpr uint64_t kCallEntry = R_PPC64_JMP_SLOT;
#endif

std::atomic<bool> hooksArePreloaded{false};

// A place where a library holds the address of a function that it imports.
struct Import {
  void** slot;
  std::string name;
  bool isForCalls;  // it may still lead to the loader, which binds it at the first call
  bool isReadOnly;
};

class LoadedObject {
 public:
  explicit LoadedObject(const dl_phdr_info& info) : base_(info.dlpi_addr) {
    const uintptr_t page = ::getpagesize();
    for (const Elf64_Phdr& segment : std::span(info.dlpi_phdr, info.dlpi_phnum)) {
      const uintptr_t start = base_ + segment.p_vaddr;
      if (segment.p_type == PT_DYNAMIC) dynamic_ = reinterpret_cast<const Elf64_Dyn*>(start);
      if (segment.p_type == PT_GNU_RELRO) readOnly_ = {start / page * page, (start + segment.p_memsz) / page * page};
    }
  }

  void findImports(std::vector<Import>& imports) const {
    const auto* const symbols = pointer<Elf64_Sym>(DT_SYMTAB);
    const auto* const names = pointer<char>(DT_STRTAB);
    for (const auto& [table, size] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
      for (const Elf64_Rela& relocation : std::span(pointer<Elf64_Rela>(table), value(size) / sizeof(Elf64_Rela))) {
        const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
        const std::string_view name = names + symbol.st_name;
        if (symbol.st_shndx != SHN_UNDEF || (name != "dlsym" && !name.starts_with("nccl"))) continue;
        const uintptr_t slot = base_ + relocation.r_offset;
        imports.push_back({reinterpret_cast<void**>(slot), std::string(name),
                           ELF64_R_TYPE(relocation.r_info) == kCallEntry,
                           slot >= readOnly_.first && slot < readOnly_.second});
      }
    }
  }

 private:
  uintptr_t value(Elf64_Sxword tag) const {
    for (const Elf64_Dyn* entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
  }

  // The loader has added the base to it, unless the table is read-only.
  template <typename Target>
  const Target* pointer(Elf64_Sxword tag) const {
    const uintptr_t address = value(tag);
    return reinterpret_cast<const Target*>(address < base_ ? base_ + address : address);
  }

  uintptr_t base_;
  const Elf64_Dyn* dynamic_ = nullptr;
  std::pair<uintptr_t, uintptr_t> readOnly_;
};

void rebind(const Import& import, void* real, void* hook) {
  if (hook == nullptr || real == nullptr || *import.slot == hook || (!import.isForCalls && *import.slot != real))
    return;
  const uintptr_t size = ::getpagesize();
  void* const page = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(import.slot) / size * size);
  if (import.isReadOnly && ::mprotect(page, size, PROT_READ | PROT_WRITE) != 0) throwErrno("follow the calls to NCCL");
  std::atomic_ref(*import.slot).store(hook);
  if (import.isReadOnly) ::mprotect(page, size, PROT_READ);
}

}  // namespace

void noteHooksArePreloaded() { hooksArePreloaded = true; }

bool areHooksPreloaded() { return hooksArePreloaded; }

void installHooks() {
  if (hooksArePreloaded) return;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::vector<Import> imports;
  ::dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* list) {
        LoadedObject(*info).findImports(*static_cast<std::vector<Import>*>(list));
        return 0;
      },
      &imports);
  for (const Import& import : imports) {
    if (import.name == "dlsym") {
      rebind(import, reinterpret_cast<void*>(loadersDlsym()), reinterpret_cast<void*>(dlsymWithHooks));
    } else {
      rebind(import, findNcclFunction(import.name.c_str()), hookFor(import.name));
    }
  }
}

}  // namespace braid::collective
