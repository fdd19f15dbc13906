#include "cli/env/changes.h"

#include <algorithm>
#include <array>

#include "cli/shared/installation.h"
#include "cli/shared/nccl_conf.h"
#include "cli/shared/text.h"
#include "common/error.h"

namespace braid::env {
namespace {

constexpr const char* kSearchPath = "LD_LIBRARY_PATH";
constexpr const char* kPreload = "LD_PRELOAD";
constexpr const char* kReferenceCount = "NCCL_NET_PLUGIN_REF_COUNT";
constexpr std::array kSelectors{"NCCL_NET", "NCCL_NET_PLUGIN", "NCCL_TUNER_PLUGIN", "NCCL_ENV_PLUGIN"};

// By its short name or by its file's, wherever that is.
bool namesBraid(std::string_view value) {
  const std::string name = lowercase(value.substr(value.rfind('/') + 1));
  return name == "braid" || (name.starts_with("libnccl-") && name.ends_with("-braid.so"));
}

// Empty entries stay, since to the loader they mean the working directory.
std::vector<std::string> searchPathWithout(const Environment& environment, const std::string& folder) {
  std::vector<std::string> entries;
  const auto found = environment.variables().find(kSearchPath);
  if (found == environment.variables().end() || found->second.empty()) return entries;
  const std::string& path = found->second;
  for (size_t start = 0, end = 0; start <= path.size(); start = end + 1) {
    end = std::min(path.find(':', start), path.size());
    std::string entry = path.substr(start, end - start);
    if (entry.empty() || entry != folder) entries.push_back(std::move(entry));
  }
  return entries;
}

std::string searchPathOf(const std::vector<std::string>& entries) {
  std::string path;
  for (const std::string& entry : entries) path += entry + ':';
  if (!path.empty()) path.pop_back();
  return path;
}

std::string preloadsWithoutShim(const Environment& environment) {
  std::string kept;
  for (const std::string_view entry : split(environment.get(kPreload), ": ")) {
    if (entry.substr(entry.rfind('/') + 1) != kShimFile) appendItem(kept, entry, ":");
  }
  return kept;
}

void requireSearchable(const std::string& folder) {
  for (const std::string_view special :
       {":", ";", "$ORIGIN", "$LIB", "$PLATFORM", "${ORIGIN}", "${LIB}", "${PLATFORM}"}) {
    if (folder.find(special) == std::string::npos) continue;
    throw Error(Fault::kSystem, "the loader cannot search {}, which has '{}' in it; install Braid in another folder",
                folder, special);
  }
}

// NCCL finds the tuner in the net plugin, but some releases lose it there with their last communicator. Naming it
// would displace any other tuner, so that is done only if it has work and the user has no other.
void keepTunerLoaded(const Environment& seen, Changes& changes) {
  const bool profiled = !seen.get("BRAID_PROFILE").empty();
  if (!profiled && seen.get("NCCL_TUNER_CONFIG_FILE").empty()) return;
  std::string tuner(seen.get("NCCL_TUNER_PLUGIN"));
  if (tuner.empty()) tuner = loaderFinds("libnccl-tuner.so") ? "libnccl-tuner.so" : "braid";
  if (namesBraid(tuner)) {
    changes.variables.push_back({"NCCL_TUNER_PLUGIN", tuner});
  } else if (profiled) {
    changes.notes.push_back(text(
        "NCCL's tuner stays '{}', so BRAID_PROFILE picks no algorithm; NCCL_TUNER_PLUGIN=braid changes that", tuner));
  }
}

}  // namespace

Changes towardsBraid(const Environment& environment, const std::filesystem::path& plugin) {
  const Environment seen = asNcclSees(environment);
  const std::string folder = plugin.parent_path();
  requireSearchable(folder);
  std::vector<std::string> searched = searchPathWithout(environment, folder);
  searched.insert(searched.begin(), folder);

  Changes changes;
  changes.variables = {{kSearchPath, searchPathOf(searched)}, {"NCCL_NET_PLUGIN", "braid"}, {"NCCL_NET", "Braid"}};
  for (const char* name : {"NCCL_NET_PLUGIN", "NCCL_NET"}) {
    const std::string_view old = seen.get(name);
    if (!old.empty() && !namesBraid(old)) changes.notes.push_back(text("Braid takes the place of {}={}", name, old));
  }
  // NCCL 2.28 and 2.29 forget the plugin's name when they unload it, which a reference of our own prevents.
  changes.variables.push_back({kReferenceCount, "1"});
  keepTunerLoaded(seen, changes);
  return changes;
}

// Last, so that a tool which the user has preloaded still sees the program's calls. The loader ends a path at a space,
// but finds the bare name in the plugin's folder.
void preloadShim(const Environment& environment, const std::filesystem::path& shim, Changes& changes) {
  std::string preloads = preloadsWithoutShim(environment);
  appendItem(preloads, shim.string().find(' ') == std::string::npos ? shim.string() : kShimFile, ":");
  changes.variables.push_back({kPreload, preloads});
}

Changes towardsStock(const Environment& environment, const std::optional<std::filesystem::path>& plugin) {
  Changes changes;
  Environment::Variables left = environment.variables();
  for (const char* name : kSelectors) {
    if (!namesBraid(environment.get(name))) continue;
    changes.variables.push_back({name, std::nullopt});
    left.erase(name);
  }
  if (namesBraid(environment.get("NCCL_NET_PLUGIN")) && environment.get(kReferenceCount) == "1") {
    changes.variables.push_back({kReferenceCount, std::nullopt});
  }
  const std::vector<std::string> kept = searchPathWithout(environment, plugin.value_or("").parent_path());
  if (kept != searchPathWithout(environment, "")) {
    changes.variables.push_back({kSearchPath, kept.empty() ? std::nullopt : std::optional(searchPathOf(kept))});
  }
  if (environment.get(kPreload).find(kShimFile) != std::string_view::npos) {
    const std::string others = preloadsWithoutShim(environment);
    changes.variables.push_back({kPreload, others.empty() ? std::nullopt : std::optional(others)});
  }

  const Environment seen = asNcclSees(Environment(std::move(left)));
  for (const char* name : kSelectors) {
    if (!namesBraid(seen.get(name))) continue;
    changes.notes.push_back(text("an nccl.conf still sets {}={}; remove that line", name, seen.get(name)));
  }
  return changes;
}

Changes changesHere(bool stock, bool collectives) {
  const Environment environment = Environment::ofProcess();
  Changes changes = stock ? towardsStock(environment, findPlugin()) : towardsBraid(environment, requirePlugin());
  if (collectives) {
    const std::filesystem::path shim = requirePlugin().replace_filename(kShimFile);
    if (!std::filesystem::exists(shim))
      throw Error(Fault::kSystem, "there is no {}; install Braid again", shim.string());
    preloadShim(environment, shim, changes);
  }
  for (const std::string& note : changes.notes) printError("braid: " + note);
  return changes;
}

}  // namespace braid::env
