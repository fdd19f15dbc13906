// Where this copy of Braid keeps its files, be it a build folder, a wheel or any other package.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace braid {

inline constexpr const char* kPluginFile = "libnccl-net-braid.so";
// These lie beside it.
inline constexpr const char* kLibraryFile = "libbraid.so";
inline constexpr const char* kShimFile = "libbraid-shim.so";

// The plugin that was built or installed with this command, as an absolute path.
std::optional<std::filesystem::path> findPlugin();

// The same, but its absence is an error that says where it was sought.
std::filesystem::path requirePlugin();

// What to give dlopen: that path, or else the bare name, for the loader to look for.
std::string pluginToLoad();

// The NCCL that pip has given `python3`, which PyTorch and JAX then use.
std::optional<std::filesystem::path> findPipsNccl();

// Whether dlopen would find this library, which is not loaded to find that out.
bool loaderFinds(const char* name);

}  // namespace braid
