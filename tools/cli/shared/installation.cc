#include "cli/shared/installation.h"

#include <dlfcn.h>

#include <vector>

#include "cli/shared/process.h"
#include "common/error.h"

namespace braid {
namespace {

// Relative to the command, so that an installation can be moved.
std::vector<std::filesystem::path> pluginPlaces() {
  std::error_code error;
  const std::filesystem::path command = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return {};
  const std::filesystem::path folder = command.parent_path();
  return {folder / kPluginFile, (folder / BRAID_PLUGIN_FROM_COMMAND / kPluginFile).lexically_normal()};
}

}  // namespace

std::optional<std::filesystem::path> findPlugin() {
  std::error_code ignored;
  for (const std::filesystem::path& place : pluginPlaces()) {
    if (std::filesystem::is_regular_file(place, ignored)) return place;
  }
  return std::nullopt;
}

std::filesystem::path requirePlugin() {
  if (const auto plugin = findPlugin()) return *plugin;
  std::string places;
  for (const std::filesystem::path& place : pluginPlaces()) appendItem(places, place.string(), " or ");
  if (places.empty()) throw Error(Fault::kSystem, "cannot read /proc/self/exe to find the plugin; mount /proc");
  throw Error(Fault::kSystem, "there is no {}; install Braid again, and link to the command rather than copy it",
              places);
}

std::string pluginToLoad() { return findPlugin().value_or(kPluginFile).string(); }

std::optional<std::filesystem::path> findPipsNccl() {
  const std::string searched = outputOf(R"(python3 -c 'import sys; print(*sys.path, sep="\n")' 2>/dev/null)");
  std::error_code ignored;
  for (const std::filesystem::path folder : split(searched, "\n")) {
    if (const auto file = folder / "nvidia/nccl/lib/libnccl.so.2"; std::filesystem::exists(file, ignored)) return file;
  }
  return std::nullopt;
}

// With RTLD_NOLOAD, glibc still searches, and reports an error only if it finds no such library.
bool loaderFinds(const char* name) {
  ::dlerror();
  void* const loaded = ::dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  if (loaded != nullptr) ::dlclose(loaded);
  return loaded != nullptr || ::dlerror() == nullptr;
}

}  // namespace braid
