#include "tuner/tuning.h"

#include "common/error.h"
#include "common/fingerprint.h"
#include "common/settings.h"
#include "tuner/profile_file.h"

namespace braid::tuner {
namespace {

bool isBlank(const Tuning& tuning) {
  return tuning.profileName.empty() && tuning.rulesPath.empty() && !tuning.partitionSize;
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
  if (!settings.profile.empty())
    tuning.profile = within("BRAID_PROFILE", [&] { return loadProfile(settings.profile); });
  return tuning;
}

void Tuning::finishWithRules(const Environment& environment) {
  // There is no default file, since ranks may start in different directories.
  rulesPath = environment.get("NCCL_TUNER_CONFIG_FILE");
  if (!rulesPath.empty()) rules = within("NCCL_TUNER_CONFIG_FILE", [&] { return loadRules(rulesPath); });
  if (!isBlank(*this)) digest = text("{:016x}", fingerprint(meaning()));
}

std::string Tuning::meaning() const {
  Profile bare = profile;
  bare.source.clear();
  return text("{}\n{}\n{}", formatProfile(bare), formatRules(rules), partitionSize.value_or(0));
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
