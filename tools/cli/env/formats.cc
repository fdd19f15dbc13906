#include "cli/env/formats.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/shared/installation.h"
#include "cli/shared/text.h"
#include "common/error.h"

namespace braid::env {
namespace {

constexpr int kEnvSchemaVersion = 1;

const std::string& valueToSet(const Change& change, std::string_view format) {
  if (change.value) return *change.value;
  throw Error(Fault::kUsage, "--format {} cannot unset {}; use the default format, or braid run --stock", format,
              change.name);
}

std::string forShell(const std::vector<Change>& changes) {
  std::string script;
  for (const auto& [name, value] : changes) {
    script += value ? text("export {}={}\n", name, shellQuoted(*value)) : text("unset {}\n", name);
  }
  return script;
}

// Ranks on mpirun's own host inherit its environment. The others would lack a profile, choose differently, and hang.
std::string forMpirun(const std::vector<Change>& changes, const Environment& environment) {
  std::string flags;
  const auto add = [&](const std::string& word) { appendItem(flags, "-x " + shellQuoted(word), " "); };
  for (const Change& change : changes) add(change.name + '=' + valueToSet(change, "mpirun"));
  for (const auto& variable : environment.variables()) {
    const std::string& name = variable.first;
    const bool changed = std::ranges::find(changes, name, &Change::name) != changes.end();
    if (!changed && (name.starts_with("NCCL_") || name.starts_with("BRAID_"))) add(name);
  }
  return flags + '\n';
}

// Docker and NCCL take the rest of a line as it is, so there is no quoting.
std::string forFile(const std::vector<Change>& changes) {
  std::string lines;
  for (const Change& change : changes) {
    const std::string& value = valueToSet(change, "file");
    if (value.find_first_of("\r\n") != std::string::npos) {
      throw Error(Fault::kUsage, "{} has a line break, which a file cannot hold; use the default format", change.name);
    }
    lines += text("{}={}\n", change.name, value);
  }
  return lines;
}

std::string forJson(const std::vector<Change>& changes) {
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

std::string formatChanges(std::string_view format, const std::vector<Change>& changes, const Environment& environment) {
  if (format == "sh") return forShell(changes);
  if (format == "mpirun") return forMpirun(changes, environment);
  if (format == "file") return forFile(changes);
  if (format == "json") return forJson(changes);
  throw Error(Fault::kUsage, "there is no format '{}'; choose from sh, mpirun, file and json", format);
}

}  // namespace braid::env
