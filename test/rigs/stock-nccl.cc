// Presents one of NCCL's own transports as an ncclNet v12 plugin, so that `braid bench` can drive it on a machine
// without a GPU. Needs an unstripped x86-64 libnccl, 2.30 or later (conda-forge's is).
//
//   STOCK_NCCL_LIB=DIR/lib/libnccl.so.2 STOCK_NCCL_NET=ncclNetIb braid bench --plugin libnccl-net-stock.so
//
// The other transport is ncclNetSocket. conda-forge's build also wants LD_PRELOAD=DIR/lib/libstdc++.so.6.
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

extern "C" {
// The name and 21 functions of ncclNet v12. Only copied here, so their types do not matter.
void* ncclNetPlugin_v12[22];
}

namespace {

constexpr int kFirstNcclWithV12 = 23000;

// A library's constructor has no way to return an error.
[[noreturn]] void die(const char* what, const char* detail) {
  std::fprintf(stderr, "stock-nccl: %s: %s\n", what, detail);
  std::_Exit(2);
}

// The transports are local symbols: dlsym cannot see them, but the file's full symbol table has them.
class SymbolTable {
 public:
  explicit SymbolTable(void* library) {
    if (dlinfo(library, RTLD_DI_LINKMAP, &loaded_) != 0) die("cannot inspect libnccl", dlerror());
    const int fd = open(loaded_->l_name, O_RDONLY | O_CLOEXEC);
    struct stat status {};
    if (fd < 0 || fstat(fd, &status) != 0) die("cannot read", loaded_->l_name);
    size_ = status.st_size;
    file_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (file_ == MAP_FAILED) die("cannot map", loaded_->l_name);
  }
  SymbolTable(const SymbolTable&) = delete;
  SymbolTable& operator=(const SymbolTable&) = delete;
  ~SymbolTable() { munmap(file_, size_); }

  void* find(const char* name) const {
    const auto* header = at<Elf64_Ehdr>(0);
    const auto* sections = at<Elf64_Shdr>(header->e_shoff);
    for (int s = 0; s < header->e_shnum; ++s) {
      if (sections[s].sh_type != SHT_SYMTAB) continue;
      const auto* symbols = at<Elf64_Sym>(sections[s].sh_offset);
      const char* names = at<char>(sections[sections[s].sh_link].sh_offset);
      for (size_t i = 0; i < sections[s].sh_size / sizeof(Elf64_Sym); ++i) {
        if (symbols[i].st_shndx == SHN_UNDEF || std::strcmp(names + symbols[i].st_name, name) != 0) continue;
        return reinterpret_cast<void*>(loaded_->l_addr + symbols[i].st_value);
      }
    }
    die("STOCK_NCCL_LIB must be an unstripped libnccl, and this one lacks the symbol", name);
  }

 private:
  template <typename T>
  const T* at(size_t offset) const {
    return reinterpret_cast<const T*>(static_cast<const char*>(file_) + offset);
  }

  link_map* loaded_ = nullptr;
  void* file_ = nullptr;
  size_t size_ = 0;
};

// The socket transport asks for the current GPU only to name its threads; answer "device 0".
void stubCudaGetDevice(void* function) {
  constexpr unsigned char kCode[] = {0xc7, 0x07, 0, 0, 0, 0, 0x31, 0xc0, 0xc3};  // *rdi = 0; return 0
  constexpr uintptr_t kPage = 4096;
  void* page = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(function) & ~(kPage - 1));
  if (mprotect(page, 2 * kPage, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) die("cannot patch", "cudaGetDevice");
  std::memcpy(function, kCode, sizeof kCode);
}

__attribute__((constructor)) void load() {
  const char* path = std::getenv("STOCK_NCCL_LIB");
  const char* net = std::getenv("STOCK_NCCL_NET");
  if (path == nullptr) die("STOCK_NCCL_LIB is unset", "set it to the path of libnccl.so.2");
  if (net == nullptr) die("STOCK_NCCL_NET is unset", "set it to ncclNetIb or ncclNetSocket");
  void* library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) die("cannot load STOCK_NCCL_LIB", dlerror());

  int version = 0;
  if (auto* getVersion = reinterpret_cast<int (*)(int*)>(dlsym(library, "ncclGetVersion"))) getVersion(&version);
  if (version < kFirstNcclWithV12) die("STOCK_NCCL_LIB must be NCCL 2.30 or later", path);

  const SymbolTable symbols(library);
  std::memcpy(ncclNetPlugin_v12, symbols.find(net), sizeof ncclNetPlugin_v12);
  stubCudaGetDevice(symbols.find("cudaGetDevice"));
}

}  // namespace
