// The shared library as the dynamic linker sees it.
#include <link.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <span>
#include <sstream>

#include "harness/fabric.h"

namespace braid::contract {
namespace {

using Names = std::set<std::string>;

class Elf {
 public:
  explicit Elf(const char* path) {
    std::ostringstream bytes;
    bytes << std::ifstream(path).rdbuf();
    file_ = bytes.str();
    if (!file_.starts_with(ELFMAG)) throw std::runtime_error(std::string(path) + " is missing or no ELF file");
  }

  Names exports() const { return symbols(/*defined=*/true); }
  Names imports() const { return symbols(/*defined=*/false); }

  Names needs() const {
    Names names;
    for (const uint64_t name : dynamic(DT_NEEDED)) names.insert(text(section(SHT_DYNAMIC), name));
    return names;
  }

  std::vector<uint64_t> dynamic(int64_t tag) const {
    std::vector<uint64_t> values;
    for (const ElfW(Dyn) & entry : entries<ElfW(Dyn)>(section(SHT_DYNAMIC))) {
      if (entry.d_tag == tag) values.push_back(entry.d_un.d_val);
    }
    return values;
  }

 private:
  Names symbols(bool defined) const {
    Names names;
    const ElfW(Shdr)& table = section(SHT_DYNSYM);
    for (const ElfW(Sym) & symbol : entries<ElfW(Sym)>(table)) {
      if ((symbol.st_shndx != SHN_UNDEF) == defined && ELF64_ST_BIND(symbol.st_info) != STB_LOCAL)
        names.insert(text(table, symbol.st_name));
    }
    return names;
  }

  template <class Entry>
  const Entry* at(size_t offset) const {
    return reinterpret_cast<const Entry*>(&file_.at(offset));
  }

  template <class Entry>
  std::span<const Entry> entries(const ElfW(Shdr) & table) const {
    return {at<Entry>(table.sh_offset), table.sh_size / sizeof(Entry)};
  }

  std::span<const ElfW(Shdr)> sections() const {
    return {at<ElfW(Shdr)>(at<ElfW(Ehdr)>(0)->e_shoff), at<ElfW(Ehdr)>(0)->e_shnum};
  }

  const ElfW(Shdr) & section(uint32_t type) const {
    for (const ElfW(Shdr) & candidate : sections()) {
      if (candidate.sh_type == type) return candidate;
    }
    throw std::runtime_error("the library has no section of type " + std::to_string(type));
  }

  const char* text(const ElfW(Shdr) & table, size_t offset) const {
    return at<char>(sections()[table.sh_link].sh_offset + offset);
  }

  std::string file_;
};

TEST(Library, ExportsOnlyNcclsTables) {
  EXPECT_EQ(
      Elf(PLUGIN_PATH).exports(),
      (Names{"ncclNetPlugin_v8", "ncclNetPlugin_v9", "ncclNetPlugin_v10", "ncclNetPlugin_v11", "ncclNetPlugin_v12",
             "ncclTunerPlugin_v2", "ncclTunerPlugin_v3", "ncclTunerPlugin_v4", "ncclTunerPlugin_v5",
             "ncclTunerPlugin_v6", "ncclRmaPlugin_v14", "ncclRmaPlugin_v15", "ncclRmaPlugin_v16", "ncclRmaPlugin_v17",
             "braidOneSided_v1", "ncclEnvPlugin_v1", "ncclEnvPlugin_v2"}));
  EXPECT_EQ(Elf(V8_PLUGIN_PATH).exports(), (Names{"ncclNetPlugin_v8", "ncclTunerPlugin_v2", "ncclTunerPlugin_v3"}));
}

// Copies would each have a state of their own, and full paths would break when the folder is moved.
TEST(Library, HasLinksUnderTheNamesOfTheOtherPlugins) {
  for (const char* name : {"libnccl-tuner-braid.so", "libnccl-env-braid.so"}) {
    EXPECT_EQ(std::filesystem::read_symlink(std::filesystem::path(PLUGIN_PATH).replace_filename(name)),
              "libnccl-net-braid.so");
  }
}

TEST(Library, NeedsOnlyGlibc) {
  if (kSanitized) GTEST_SKIP() << "a sanitized library needs its sanitizer's";
  const Names glibc{"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"};
  for (const char* path : {PLUGIN_PATH, V8_PLUGIN_PATH}) {
    const Names needs = Elf(path).needs();
    EXPECT_TRUE(needs.contains("libc.so.6"));
    for (const std::string& need : needs) EXPECT_TRUE(glibc.contains(need) || need.starts_with("ld-linux")) << need;
  }
}

// Even a weak reference would bind to whichever C++ library, spdlog or fmt the program has loaded.
TEST(Library, TakesNothingFromTheProgramsCxxLibraries) {
  if (kSanitized) GTEST_SKIP() << "a sanitized library shares its sanitizer's C++ library";
  const auto cxxImports = [](const char* path) {
    Names names = Elf(path).imports();
    std::erase_if(names, [](const std::string& name) {
      return !name.starts_with("_Z") && !name.starts_with("_Unwind_") && !name.starts_with("__gxx_") &&
             name != "__cxa_throw";
    });
    return names;
  };
  ASSERT_NE(cxxImports("/proc/self/exe"), Names());
  for (const char* path : {PLUGIN_PATH, V8_PLUGIN_PATH}) EXPECT_EQ(cxxImports(path), Names());
}

// Some releases of NCCL close the library and open it again without another init.
TEST(Library, CannotBeUnloaded) {
  for (const char* path : {PLUGIN_PATH, V8_PLUGIN_PATH}) {
    const std::vector<uint64_t> flags = Elf(path).dynamic(DT_FLAGS_1);
    EXPECT_TRUE(flags.size() == 1 && (flags.front() & DF_1_NODELETE) != 0) << path;
  }
}

}  // namespace
}  // namespace braid::contract
