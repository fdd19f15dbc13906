// Reaches into a loaded libnccl for its own transports, which it does not export.
#pragma once

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <stdexcept>
#include <string>

namespace braid::fabric {

// The library stays loaded. Failures throw.
class StockLibrary {
 public:
  explicit StockLibrary(const std::string& path) {
    void* const library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, &loaded_) != 0) fail("cannot load libnccl", dlerror());
    int version = 0;
    if (auto* getVersion = reinterpret_cast<int (*)(int*)>(dlsym(library, "ncclGetVersion"))) getVersion(&version);
    if (version < kFirstNcclWithV12) fail("libnccl must be NCCL 2.30 or later", path);

    const int fd = open(loaded_->l_name, O_RDONLY | O_CLOEXEC);
    struct stat status {};
    if (fd < 0 || fstat(fd, &status) != 0) fail("cannot read", loaded_->l_name);
    size_ = status.st_size;
    file_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (file_ == MAP_FAILED) fail("cannot map", loaded_->l_name);
  }
  StockLibrary(const StockLibrary&) = delete;
  StockLibrary& operator=(const StockLibrary&) = delete;
  ~StockLibrary() { munmap(file_, size_); }

  // dlsym cannot see a local symbol, but the file's full symbol table has it.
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
    fail("libnccl must be unstripped, and this one lacks the symbol", name);
  }

 private:
  static constexpr int kFirstNcclWithV12 = 23000;

  [[noreturn]] static void fail(const std::string& what, const std::string& detail) {
    throw std::runtime_error(what + ": " + detail);
  }

  template <typename T>
  const T* at(size_t offset) const {
    return reinterpret_cast<const T*>(static_cast<const char*>(file_) + offset);
  }

  link_map* loaded_ = nullptr;
  void* file_ = nullptr;
  size_t size_ = 0;
};

}  // namespace braid::fabric
