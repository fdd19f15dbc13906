#include "cli/env/changes.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "cli/shared/installation.h"
#include "cli/shared/nccl_conf.h"
#include "cli/shared/text.h"
#include "common/error.h"
#include "tuner/tuning.h"

namespace braid::env {
namespace {

constexpr const char* kSearchPath = "LD_LIBRARY_PATH";
constexpr const char* kPreload = "LD_PRELOAD";
constexpr const char* kReferenceCount = "NCCL_NET_PLUGIN_REF_COUNT";
constexpr const char* kGinType = "NCCL_GIN_TYPE";
constexpr const char* kGinProxy = "2";
constexpr size_t kLongestPluginName = 255;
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
void keepTunerLoaded(const Environment& seen, EnvChanges& changes) {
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

// The profile's file may be only on the hosts that a launcher is about to start, so a bad one is not this command's to
// refuse.
tuner::Profile profileOf(const Environment& seen, EnvChanges& changes) {
  try {
    return tuner::Tuning::readWithoutRules(seen).profile;
  } catch (const Error& error) {
    changes.notes.push_back(text("the NCCL variables of BRAID_PROFILE are not known here: {}", error.what()));
    return {};
  }
}

// On NVIDIA's NICs, NCCL's own GPU-driven backend would outrank its proxy, which is what calls Braid.
void carryOneSided(const Environment& seen, EnvChanges& changes) {
  changes.variables.push_back({"BRAID_ONE_SIDED", "on"});
  const std::string_view type = seen.get(kGinType);
  if (type.empty()) changes.variables.push_back({kGinType, kGinProxy});
  if (type.empty() || type == kGinProxy) return;
  changes.notes.push_back(
      text("{}={} stays, so kernels' puts bypass Braid; {} changes that", kGinType, type, kGinProxy));
}

constexpr int kEnvSchemaVersion = 1;

const std::string& valueToSet(const VariableChange& change, std::string_view format) {
  if (change.value) return *change.value;
  throw Error(Fault::kUsage, "--format {} cannot unset {}; use the default format, or braid run --stock", format,
              change.name);
}

std::string forShell(const std::vector<VariableChange>& changes) {
  std::string script;
  for (const auto& [name, value] : changes) {
    script += value ? text("export {}={}\n", name, shellQuoted(*value)) : text("unset {}\n", name);
  }
  return script;
}

// Ranks on mpirun's own host inherit its environment. The others would lack a profile, choose differently, and hang.
std::string forMpirun(const std::vector<VariableChange>& changes, const Environment& environment) {
  std::string flags;
  const auto add = [&](const std::string& word) { appendItem(flags, "-x " + shellQuoted(word), " "); };
  for (const VariableChange& change : changes) add(change.name + '=' + valueToSet(change, "mpirun"));
  for (const auto& variable : environment.variables()) {
    const std::string& name = variable.first;
    const bool changed = std::ranges::find(changes, name, &VariableChange::name) != changes.end();
    if (!changed && (name.starts_with("NCCL_") || name.starts_with("BRAID_"))) add(name);
  }
  return flags + '\n';
}

// Docker and NCCL take the rest of a line as it is, so there is no quoting.
std::string forFile(const std::vector<VariableChange>& changes) {
  std::string lines;
  for (const VariableChange& change : changes) {
    const std::string& value = valueToSet(change, "file");
    if (value.find_first_of("\r\n") != std::string::npos) {
      throw Error(Fault::kUsage, "{} has a line break, which a file cannot hold; use the default format", change.name);
    }
    lines += text("{}={}\n", change.name, value);
  }
  return lines;
}

std::string forJson(const std::vector<VariableChange>& changes) {
  using Json = nlohmann::ordered_json;
  Json root = {
      {"schema_version", kEnvSchemaVersion}, {"plugin", nullptr}, {"set", Json::object()}, {"unset", Json::array()}};
  if (const auto plugin = findPlugin()) root["plugin"] = plugin->string();
  for (const auto& [name, value] : changes) {
    if (value) {
      root["set"][name] = *value;
    } else {
      root["unset"].push_back(name);
    }
  }
  try {
    return root.dump(2) + '\n';
  } catch (const Json::type_error&) {
    throw Error(Fault::kUsage, "a path is not UTF-8, which JSON cannot hold; use the default format");
  }
}

}  // namespace

EnvChanges towardsBraid(const Environment& environment, const std::filesystem::path& plugin) {
  const Environment seen = asNcclSees(environment);
  const std::string folder = plugin.parent_path();
  requireSearchable(folder);
  std::vector<std::string> searched = searchPathWithout(environment, folder);
  searched.insert(searched.begin(), folder);

  EnvChanges changes;
  changes.variables = {{kSearchPath, searchPathOf(searched)}, {"NCCL_NET_PLUGIN", "braid"}, {"NCCL_NET", "Braid"}};
  for (const char* name : {"NCCL_NET_PLUGIN", "NCCL_NET"}) {
    const std::string_view old = seen.get(name);
    if (!old.empty() && !namesBraid(old)) changes.notes.push_back(text("Braid takes the place of {}={}", name, old));
  }
  // Whoever names a network would rather fail than fall to TCP.
  const std::string_view demanded = seen.get("NCCL_NET");
  if (!demanded.empty() && !namesBraid(demanded) && lowercase(demanded) != "socket" &&
      seen.get("BRAID_TRANSPORT").empty()) {
    changes.variables.push_back({"BRAID_TRANSPORT", "verbs"});
    changes.notes.push_back(text("NCCL_NET={} becomes BRAID_TRANSPORT=verbs, which forbids TCP", demanded));
  }
  // NCCL 2.28 and 2.29 forget the plugin's name when they unload it, which a reference of our own prevents.
  changes.variables.push_back({kReferenceCount, "1"});
  keepTunerLoaded(seen, changes);
  for (const auto& [name, value] : profileOf(seen, changes).variables) {
    if (!seen.variables().contains(name)) changes.variables.push_back({name, value});
  }
  return changes;
}

// Last, so that a tool which the user has preloaded still sees the program's calls. The loader ends a path at a space,
// but finds the bare name in the plugin's folder.
void preloadShim(const Environment& environment, const std::filesystem::path& shim, EnvChanges& changes) {
  std::string preloads = preloadsWithoutShim(environment);
  appendItem(preloads, shim.string().find(' ') == std::string::npos ? shim.string() : kShimFile, ":");
  changes.variables.push_back({kPreload, preloads});
}

void carryInNcclVariables(const Environment& environment, const std::filesystem::path& plugin, EnvChanges& changes) {
  Environment::Variables after = environment.variables();
  for (const auto& [name, value] : changes.variables) after[name] = value.value_or("");
  for (const auto& [name, value] : after) {
    if (name.starts_with("BRAID_")) changes.variables.push_back({"NCCL_" + name, value});
  }
  for (const auto& [name, kind] :
       {std::pair{"NCCL_NET_PLUGIN", "net"}, {"NCCL_TUNER_PLUGIN", "tuner"}, {"NCCL_ENV_PLUGIN", "env"}}) {
    const std::string file = plugin.parent_path() / text("libnccl-{}-braid.so", kind);
    // NCCL would end the path at a comma, and drop a long one.
    const bool fits = file.size() < kLongestPluginName && file.find(',') == std::string::npos;
    if (after[name] == "braid" && fits) changes.variables.push_back({name, file});
  }
}

void applyToProcess(const std::vector<VariableChange>& changes) {
  for (const auto& [name, value] : changes) {
    const int result = value ? ::setenv(name.c_str(), value->c_str(), 1) : ::unsetenv(name.c_str());
    if (result != 0) throwErrno("change the environment");
  }
}

EnvChanges towardsStock(const Environment& environment, const std::optional<std::filesystem::path>& plugin) {
  EnvChanges changes;
  Environment::Variables left = environment.variables();
  for (const char* name : kSelectors) {
    if (!namesBraid(environment.get(name))) continue;
    changes.variables.push_back({name, std::nullopt});
    left.erase(name);
  }
  if (namesBraid(environment.get("NCCL_NET_PLUGIN"))) {
    auto given = profileOf(asNcclSees(environment), changes).variables;
    given.emplace(kReferenceCount, "1");
    if (environment.get("BRAID_ONE_SIDED") == "on") given.insert({{"BRAID_ONE_SIDED", "on"}, {kGinType, kGinProxy}});
    for (const auto& [name, value] : given) {
      if (environment.get(name) == value) changes.variables.push_back({name, std::nullopt});
    }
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

EnvChanges changesHere(const Choices& choices) {
  const Environment environment = Environment::ofProcess();
  EnvChanges changes =
      choices.stock ? towardsStock(environment, findPlugin()) : towardsBraid(environment, requirePlugin());
  if (choices.oneSided) carryOneSided(asNcclSees(environment), changes);
  if (choices.collectives) {
    const std::filesystem::path shim = requirePlugin().replace_filename(kShimFile);
    if (!std::filesystem::exists(shim))
      throw Error(Fault::kSystem, "there is no {}; install Braid again", shim.string());
    preloadShim(environment, shim, changes);
  }
  for (const std::string& note : changes.notes) printError("braid: " + note);
  return changes;
}

std::string formatChanges(std::string_view format, const std::vector<VariableChange>& changes,
                          const Environment& environment) {
  if (format == "sh") return forShell(changes);
  if (format == "mpirun") return forMpirun(changes, environment);
  if (format == "file") return forFile(changes);
  if (format == "json") return forJson(changes);
  throw Error(Fault::kUsage, "there is no format '{}'; choose from sh, mpirun, file and json", format);
}

}  // namespace braid::env
