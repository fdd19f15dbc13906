// What a check has found, given that all values were right, and its verdict.
#pragma once

#include "cli/measure/comparison.h"
#include "cli/measure/network_use.h"

namespace braid::check {

enum class Failover { kNotAsked, kNoFault, kNotBack, kRecovered };

struct Findings {
  // Failover hides a broken link behind right values.
  bool networkIsSound() const { return use.failovers == 0 && use.fallbackBytes == 0 && failover != Failover::kNotBack; }

  measure::NetworkUse use;                       // of Braid's runs, before any failover that was asked for
  std::vector<measure::SpeedComparison> speeds;  // stock NCCL is the baseline
  Failover failover = Failover::kNotAsked;
};

std::string formatFindings(const Findings& findings);

}  // namespace braid::check
