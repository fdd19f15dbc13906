#include "tuner/tuning.h"

#include "base/error.h"
#include "base/fingerprint.h"
#include "base/settings.h"
#include "tuner/profile_file.h"

namespace braid::tuner {
namespace {

static_assert(Settings::kLargestPartition == kMostRanks);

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

}  // namespace

Tuning Tuning::read(const Environment& environment) {
  const Settings settings = Settings::readForTuner(environment);
  Tuning tuning;
  tuning.partitionSize = settings.partitionSize;
  tuning.profileName = settings.profile;
  tuning.profile = loadNamedBy("BRAID_PROFILE", loadProfile, tuning.profileName);
  // There is no default file, since ranks may start in different directories.
  tuning.rulesPath = environment.get("NCCL_TUNER_CONFIG_FILE");
  tuning.rules = loadNamedBy("NCCL_TUNER_CONFIG_FILE", loadRules, tuning.rulesPath);
  return tuning;
}

std::string Tuning::digest() const {
  if (isBlank(*this)) return "none";
  Profile meaning = profile;
  meaning.source.clear();
  return text("{:016x}",
              fingerprint(text("{}\n{}\n{}", formatProfile(meaning), formatRules(rules), partitionSize.value_or(0))));
}

std::string Tuning::describe() const {
  if (isBlank(*this)) return "none";
  std::string words;
  if (!profileName.empty()) appendItem(words, "profile " + profileName);
  if (!rulesPath.empty()) {
    appendItem(words, text("{} rule{} of {}", rules.size(), rules.size() == 1 ? "" : "s", rulesPath));
  }
  if (partitionSize) appendItem(words, text("partition size {}", *partitionSize));
  appendItem(words, "digest " + digest());
  return words;
}

}  // namespace braid::tuner
