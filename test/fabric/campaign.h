// Trials over sides and seeds, each in a process of its own, since NCCL reads its variables only once.
#pragma once

#include "scenarios.h"

namespace braid::fabric {

struct SideChoice {
  // Reads "NAME[:VAR=VALUE,...]".
  static SideChoice parse(const std::string& written);

  std::string label;
  bool isStock;
  Variables variables;
};

struct Campaign {
  TrialOptions trial;
  std::vector<SideChoice> sides;
  std::string stockLibrary;
  uint64_t firstSeed = 1;
  int seeds = 1;
  int jobs = 1;
};

struct Outcome {
  uint64_t seed = 0;
  std::vector<Figure> figures;
  std::string error;  // empty if the trial ran to its end
};

// By side, and then by seed.
std::vector<std::vector<Outcome>> runTrials(const Campaign& campaign, const Scenario& scenario);

}  // namespace braid::fabric
