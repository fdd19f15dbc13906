#include "abi/process_tuning.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <optional>

#include "common/error.h"

namespace braid::nccl {
namespace {

constexpr const char* kUnreadable = "unreadable";

std::atomic<const tuner::Profile*> suppliedProfile{nullptr};

struct Reading {
  explicit Reading(const Environment& environment) {
    try {
      tuning.emplace(tuner::Tuning::readWithoutRules(environment)).finishWithRules(environment);
    } catch (const Error& caught) {
      error = caught;
    }
  }

  std::optional<tuner::Tuning> tuning;  // beside an error too, if only the rules are bad
  std::optional<Error> error;
};

const Reading& theReading() {
  static const Reading& reading = *new Reading(Environment::ofProcess());
  return reading;
}

const tuner::Tuning* tuningIfReadable() { return theReading().error ? nullptr : &*theReading().tuning; }

// Braid's files then steer nothing, and a rule file may be the other tuner's own.
bool namesAnotherTuner() {
  const char* const name = std::getenv("NCCL_TUNER_PLUGIN");
  return name != nullptr && !trim(name).empty() && lowercase(name).find("braid") == std::string::npos;
}

// Whether by the env plugin, or by `braid run`.
bool appliesAnyVariable() {
  const std::optional<tuner::Tuning>& tuning = theReading().tuning;
  return tuning && std::ranges::any_of(tuning->profile.variables, [](const auto& variable) {
           const char* const own = std::getenv(variable.first.c_str());
           return own != nullptr ? own == variable.second : suppliedProfile.load() != nullptr;
         });
}

}  // namespace

const tuner::Tuning& processTuning() {
  const Reading& reading = theReading();
  if (reading.error) throw *reading.error;
  return *reading.tuning;
}

// A rule file that Braid cannot read may be another tuner's, and has no bearing on the profile's variables.
void supplyProfileVariables() {
  const Reading& reading = theReading();
  if (!reading.tuning) throw *reading.error;
  suppliedProfile = &reading.tuning->profile;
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
  const std::string ofFiles = tuning != nullptr ? tuning->digest : kUnreadable;
  return (namesAnotherTuner() ? "none" : ofFiles) + (appliesAnyVariable() ? "+env" : "");
}

}  // namespace braid::nccl
