#include "base/settings.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/named_routes.h"

namespace braid {
namespace {

// Stores a value, or throws what is allowed instead.
using Parser = std::function<void(std::string_view value, Settings& settings)>;

enum class Audience { kNetwork, kTuner };

struct Variable {
  std::string_view name;
  Parser parse;
  Audience audience = Audience::kNetwork;
};

// The words stand in the order of the enumeration.
template <typename Enum>
Parser oneOf(Enum Settings::*member, const std::vector<std::string_view>& words) {
  return [=](std::string_view value, Settings& settings) {
    const auto found = std::find(words.begin(), words.end(), lowercase(value));
    if (found == words.end()) {
      std::string allowed;
      for (const auto word : words) appendItem(allowed, word);
      throw Error(Fault::kUsage, "use one of {}", allowed);
    }
    settings.*member = static_cast<Enum>(found - words.begin());
  };
}

Parser onOrOff(bool Settings::*member) {
  return [=](std::string_view value, Settings& settings) {
    const std::string word = lowercase(value);
    const bool on = word == "on" || word == "1" || word == "true" || word == "yes";
    const bool off = word == "off" || word == "0" || word == "false" || word == "no";
    if (!on && !off) throw Error(Fault::kUsage, "use on or off");
    settings.*member = on;
  };
}

// An optional member also takes "auto", which leaves it empty.
template <typename Member>
Parser number(Member Settings::*member, int least, int most) {
  return [=](std::string_view value, Settings& settings) {
    constexpr bool kHasAuto = std::is_same_v<Member, std::optional<int>>;
    if (kHasAuto && lowercase(value) == "auto") return;
    const auto parsed = parseInteger(value);
    if (!parsed || *parsed < least || *parsed > most) {
      throw Error(Fault::kUsage, "use {}a whole number from {} to {}", kHasAuto ? "auto or " : "", least, most);
    }
    settings.*member = static_cast<int>(*parsed);
  };
}

Parser anyText(std::string Settings::*member) {
  return [=](std::string_view value, Settings& settings) { settings.*member = value; };
}

void routeList(std::string_view value, Settings& settings) { settings.routes = parseNamedRoutes(value); }

void groupWidth(std::string_view value, Settings& settings) {
  constexpr int kWidest = 1024;
  const std::string word = lowercase(value);
  const auto width = parseInteger(value);
  if (word == "off" || word == "false" || word == "no" || width == 0) {
    settings.groups.on = false;
  } else if (width && *width > 0 && *width <= kWidest) {
    settings.groups.width = static_cast<int>(*width);
  } else if (word != "auto" && word != "on" && word != "true" && word != "yes") {
    throw Error(Fault::kUsage, "use auto, off, or a number of peers from 1 to {}", kWidest);
  }
}

std::vector<Variable> table() {
  constexpr int kDayMs = 86'400'000;
  return {
      {"BRAID_TRANSPORT", oneOf(&Settings::transport, {"auto", "verbs", "tcp"})},
      {"BRAID_ROUTES", routeList},
      {"BRAID_LANES", number(&Settings::lanes, 1, kMaxLanesPerRoute)},
      {"BRAID_WEIGHTS", oneOf(&Settings::weighting, {"measured", "nominal", "equal"})},
      {"BRAID_BORROW", oneOf(&Settings::borrowing, {"auto", "off", "near", "all"})},
      {"BRAID_GROUPS", groupWidth},
      {"BRAID_SPRAY", onOrOff(&Settings::spray)},
      {"BRAID_REPATH", onOrOff(&Settings::repath)},
      {"BRAID_SLICING", onOrOff(&Settings::slicing)},
      {"BRAID_BATCH", number(&Settings::batch, 1, kMaxBatch)},
      {"BRAID_TCP_WORKERS", number(&Settings::tcpWorkers, 0, 64)},
      {"BRAID_TCP_EAGER_BYTES", number(&Settings::tcpEagerBytes, 0, kMaxEagerBytes)},
      {"BRAID_TCP_CONGESTION", anyText(&Settings::tcpCongestion)},
      {"BRAID_GPUDIRECT", onOrOff(&Settings::gpuDirect)},
      {"BRAID_REGISTRATION_CACHE", onOrOff(&Settings::registrationCache)},
      {"BRAID_CONNECT_TIMEOUT_MS", number(&Settings::connectTimeoutMs, 1, kDayMs)},
      {"BRAID_PROBE_TIMEOUT_MS", number(&Settings::probeTimeoutMs, 1, kDayMs)},
      {"BRAID_FAILOVER", onOrOff(&Settings::failover)},
      {"BRAID_SILENCE_MS", number(&Settings::silenceMs, 50, kDayMs)},
      {"BRAID_ROUTE_TIMEOUT_MS", number(&Settings::routeTimeoutMs, 1, kDayMs)},
      {"BRAID_CUDA_LIBRARY", anyText(&Settings::cudaLibrary)},
      {"BRAID_VERBS_LIBRARY", anyText(&Settings::verbsLibrary)},
      {"BRAID_SYSFS_ROOT", anyText(&Settings::sysfsRoot)},
      {"BRAID_PROFILE", anyText(&Settings::profile), Audience::kTuner},
      {"BRAID_PARTITION_SIZE", number(&Settings::partitionSize, 1, kMostRanks), Audience::kTuner},
  };
}

void warnOfUnknownNames(const Environment& environment, Log& log) {
  const auto known = Settings::names();
  std::string list;
  for (const auto name : known) appendItem(list, name);
  for (const auto& variable : environment.variables()) {
    const std::string& name = variable.first;
    if (name.starts_with("BRAID_") && std::find(known.begin(), known.end(), name) == known.end()) {
      log.warn("{} is unknown and ignored; the settings are {}", name, list);
    }
  }
}

Settings readFor(Audience audience, const Environment& environment) {
  Settings settings;
  for (const Variable& variable : table()) {
    const std::string_view value = environment.get(variable.name);
    if (variable.audience != audience || value.empty()) continue;
    try {
      variable.parse(value, settings);
    } catch (const Error& error) {
      throw Error(Fault::kUsage, "{}='{}' is not allowed: {}", variable.name, value, error.what());
    }
  }
  return settings;
}

}  // namespace

Settings Settings::read(const Environment& environment, Log& log) {
  warnOfUnknownNames(environment, log);
  return readFor(Audience::kNetwork, environment);
}

Settings Settings::readForTuner(const Environment& environment) { return readFor(Audience::kTuner, environment); }

std::vector<std::string_view> Settings::names() {
  std::vector<std::string_view> all;
  for (const Variable& variable : table()) all.push_back(variable.name);
  return all;
}

}  // namespace braid
