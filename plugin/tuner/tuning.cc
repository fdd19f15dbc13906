#include "tuner/tuning.h"

#include "base/error.h"
#include "base/fingerprint.h"
#include "base/settings.h"
#include "tuner/profile_file.h"

namespace braid::tuner {
namespace {

template <typename Content>
Content loadNamedBy(std::string_view variable, Content (*load)(const std::string&), const std::string& name) {
  try {
    return name.empty() ? Content{} : load(name);
  } catch (const Error& error) {
    throw Error(Fault::kUsage, "{}: {}", variable, error.what());
  }
}

bool isBlank(const Tuning& tuning) {
  return tuning.profileName.empty() && tuning.rulesPath.empty() && !tuning.partitionSize;
}

std::string digestOf(const Tuning& tuning) {
  Profile meaning = tuning.profile;
  meaning.source.clear();
  return text("{:016x}", fingerprint(text("{}\n{}\n{}", formatProfile(meaning), formatRules(tuning.rules),
                                          tuning.partitionSize.value_or(0))));
}

}  // namespace

Tuning Tuning::read(const Environment& environment) {
  Tuning tuning = readWithoutRules(environment);
  tuning.finishWithRules(environment);
  return tuning;
}

Tuning Tuning::readWithoutRules(const Environment& environment) {
  const Settings settings = Settings::readForTuner(environment);
  Tuning tuning;
  tuning.partitionSize = settings.partitionSize;
  tuning.profileName = settings.profile;
  tuning.profile = loadNamedBy("BRAID_PROFILE", loadProfile, tuning.profileName);
  return tuning;
}

void Tuning::finishWithRules(const Environment& environment) {
  // There is no default file, since ranks may start in different directories.
  rulesPath = environment.get("NCCL_TUNER_CONFIG_FILE");
  rules = loadNamedBy("NCCL_TUNER_CONFIG_FILE", loadRules, rulesPath);
  if (!isBlank(*this)) digest = digestOf(*this);
}

std::string Tuning::describe() const {
  if (isBlank(*this)) return "none";
  std::string words;
  if (!profileName.empty()) appendItem(words, "profile " + profileName);
  if (!rulesPath.empty()) {
    appendItem(words, text("{} rule{} of {}", rules.size(), rules.size() == 1 ? "" : "s", rulesPath));
  }
  if (partitionSize) appendItem(words, text("partition size {}", *partitionSize));
  appendItem(words, "digest " + digest);
  return words;
}

}  // namespace braid::tuner
