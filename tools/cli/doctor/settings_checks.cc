#include <cstdlib>
#include <numeric>
#include <utility>

#include "cli/doctor/checks.h"
#include "cli/shared/nccl_conf.h"
#include "common/error.h"
#include "common/settings.h"
#include "tuner/tuning.h"

namespace braid::doctor {
namespace {

size_t editDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      diagonal = std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter != to[i - 1])}));
    }
  }
  return row.back();
}

std::string adviceOnUnknown(std::string_view name, const std::vector<std::string_view>& known) {
  constexpr size_t kMostSlips = 3;
  const std::string_view nearest = *std::min_element(
      known.begin(), known.end(), [&](auto a, auto b) { return editDistance(name, a) < editDistance(name, b); });
  return editDistance(name, nearest) <= kMostSlips ? text("write {}, or unset it", nearest) : "unset it";
}

// The plugin stops at the first bad value, so it is shown one at a time.
bool isAccepted(const std::string& name, const std::string& value, Findings& findings) {
  const auto known = Settings::names();
  if (name.starts_with("BRAID_") && std::find(known.begin(), known.end(), name) == known.end()) {
    findings.addHere(Grade::kWarning, "setting-unknown", "", name + " is not a setting, and is ignored",
                     adviceOnUnknown(name, known));
    return false;
  }
  try {
    const Environment alone(Environment::Variables{{name, value}});
    Log silent([](Severity, const std::string&) {});
    Settings::read(alone, silent);
    Settings::readForTuner(alone);
    return true;
  } catch (const Error& error) {
    findings.quote(Grade::kError, "setting-bad", error.what(), "correct it, or unset it");
    return false;
  }
}

void checkTuning(const Environment& settings, NetworkFacts& facts) {
  // A rule file may then be the other tuner's own.
  const std::string_view chosen = settings.get("NCCL_TUNER_PLUGIN");
  facts.tuner = facts.tunerDigest = "none";
  if (!chosen.empty() && lowercase(chosen).find("braid") == std::string::npos) return;
  try {
    const auto tuning = tuner::Tuning::read(settings);
    facts.tuner = tuning.describe();
    facts.tunerDigest = tuning.digest;
  } catch (const Error& error) {
    facts.tuner = facts.tunerDigest = "unreadable";
    facts.findings.quote(Grade::kError, "setting-bad", error.what(), "correct the file, or unset the variable");
  }
}

}  // namespace

void applyNcclConf(Findings& findings) {
  for (const ConfFile& file : loadNcclConfs()) {
    std::vector<std::string> flawed;
    for (const ConfLine& line : file.lines) {
      if (line.hasStrays()) flawed.push_back(std::to_string(line.number));
    }
    if (file.tooLarge) {
      findings.addHere(Grade::kWarning, "conf-file", "",
                       text("{} is over {} MiB, and was not read", file.path, kMostConfBytes >> 20),
                       "check that NCCL_CONF_FILE names the right file");
    } else if (!flawed.empty()) {
      findings.addHere(
          Grade::kWarning, "conf-file", "",
          text("NCCL takes stray characters for part of the name or value in {}, line {}", file.path, someOf(flawed)),
          "write NAME=VALUE with no spaces, quotes or `export`, and save it with no byte order mark");
    }
  }
}

Environment checkSettings(const Environment& environment, NetworkFacts& facts) {
  Environment::Variables accepted;
  for (const auto& [name, value] : environment.variables()) {
    if (!name.starts_with("BRAID_") && !name.starts_with("NCCL_")) continue;
    if (!isAccepted(name, value, facts.findings)) continue;
    accepted.emplace(name, value);
    facts.settings.push_back({name, value});
  }
  Environment settings(std::move(accepted));
  checkTuning(settings, facts);
  return settings;
}

}  // namespace braid::doctor
