#include "nccl/process_tuning.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <variant>

#include "base/error.h"

namespace braid::nccl {
namespace {

constexpr const char* kUnreadable = "unreadable";

std::atomic<const tuner::Profile*> suppliedProfile{nullptr};

using Reading = std::variant<tuner::Tuning, Error>;

const Reading& readForGood(const Environment& environment) {
  try {
    return *new Reading(tuner::Tuning::read(environment));
  } catch (const Error& error) {
    return *new Reading(error);
  }
}

const Reading& theReading() {
  static const Reading& reading = readForGood(Environment::ofProcess());
  return reading;
}

// A rule file that Braid cannot read may be another tuner's, and has no bearing on the profile's variables.
const Reading& readingWithoutRules() {
  static const Reading& reading = []() -> const Reading& {
    Environment::Variables variables = Environment::ofProcess().variables();
    variables.erase("NCCL_TUNER_CONFIG_FILE");
    return readForGood(Environment(std::move(variables)));
  }();
  return reading;
}

const tuner::Tuning& tuningIn(const Reading& reading) {
  if (const auto* error = std::get_if<Error>(&reading)) throw *error;
  return std::get<tuner::Tuning>(reading);
}

const tuner::Tuning* tuningIfReadable() { return std::get_if<tuner::Tuning>(&theReading()); }

// Braid's files then steer nothing, and a rule file may be the other tuner's own.
bool namesAnotherTuner() {
  const char* const name = std::getenv("NCCL_TUNER_PLUGIN");
  return name != nullptr && !trim(name).empty() && lowercase(name).find("braid") == std::string::npos;
}

bool suppliesAnyVariable() {
  const tuner::Profile* const profile = suppliedProfile.load();
  const auto isUnset = [](const auto& variable) { return std::getenv(variable.first.c_str()) == nullptr; };
  return profile != nullptr && std::ranges::any_of(profile->variables, isUnset);
}

}  // namespace

const tuner::Tuning& processTuning() { return tuningIn(theReading()); }

void supplyProfileVariables() {
  suppliedProfile = &tuningIn(tuningIfReadable() != nullptr ? theReading() : readingWithoutRules()).profile;
}

const char* suppliedVariable(std::string_view name) noexcept {
  const tuner::Profile* const profile = suppliedProfile.load();
  if (profile == nullptr) return nullptr;
  const auto found = profile->variables.find(name);
  return found != profile->variables.end() ? found->second.c_str() : nullptr;
}

std::string describeProcessTuning() {
  const tuner::Tuning* const tuning = tuningIfReadable();
  return tuning != nullptr ? tuning->describe() : kUnreadable;
}

// Ranks with different chunk sizes hang as surely as ranks with different algorithms.
std::string digestOfProcessTuning() {
  const tuner::Tuning* const tuning = tuningIfReadable();
  const std::string ofFiles = tuning != nullptr ? tuning->digest() : kUnreadable;
  return (namesAnotherTuner() ? "none" : ofFiles) + (suppliesAnyVariable() ? "+env" : "");
}

}  // namespace braid::nccl
