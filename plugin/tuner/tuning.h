// Everything that a process's choices depend on, apart from what NCCL tells it. All ranks must have the same.
#pragma once

#include "common/environment.h"
#include "tuner/profile.h"
#include "tuner/rules.h"

namespace braid::tuner {

struct Tuning {
  // From BRAID_PROFILE, BRAID_PARTITION_SIZE and NCCL_TUNER_CONFIG_FILE. Throws on a bad value or file.
  static Tuning read(const Environment& environment);
  // Its two halves, for a caller that can use the profile even if the rules are bad.
  static Tuning readWithoutRules(const Environment& environment);
  void finishWithRules(const Environment& environment);

  // Equal for files that mean the same, however they are named or spelled.
  std::string meaning() const;
  // For the log: "none", or "profile tcp, 3 rules of rules.csv, partition size 72, digest 0123456789abcdef".
  std::string describe() const;

  std::string profileName;  // as the user gave it; empty if there is none
  Profile profile;
  std::string rulesPath;
  std::vector<Rule> rules;
  std::optional<int> partitionSize;
  // 16 hex digits of the meaning; "none" if there is nothing to tune by.
  std::string digest = "none";
};

}  // namespace braid::tuner
