// What the seeded tests share.
#pragma once

#include <cstdlib>

#include "plugin.h"
#include "random.h"

namespace braid::fabric {

using SettingChoices = std::vector<std::pair<std::string, std::vector<std::string>>>;

// Each is set with a chance of one in three.
inline Variables drawSettings(Random& random, const SettingChoices& choices) {
  Variables variables;
  for (const auto& [name, values] : choices) {
    if (random.oneIn(3)) variables[name] = values[random.below(values.size())];
  }
  return variables;
}

inline uint64_t numberFrom(const char* variable, uint64_t usual) {
  const char* const value = std::getenv(variable);
  return value != nullptr ? std::stoull(value) : usual;
}

// `./dev test full` sets the factor.
inline uint64_t seedsFrom(const char* variable, uint64_t usual) {
  return numberFrom(variable, usual * numberFrom("SEEDS_FACTOR", 1));
}

}  // namespace braid::fabric
