// Judges a profile on the job's own communicator, against NCCL's choice and the best that can be forced.
#pragma once

#include "cli/tune/survey.h"
#include "tuner/tuning.h"

namespace braid::tune {

// One collective of one size.
struct Verdict {
  struct Time {
    tuner::Choice choice;
    double us;
  };

  // Beyond the noise: the profile's usual round took longer than NCCL's slowest.
  bool slower() const { return tuned.us > ncclSlowestUs; }

  tuner::Op op;
  uint64_t bytes;
  Time nccl;
  Time tuned;
  Time best;
  double ncclSlowestUs;
};

struct Check {
  tuner::Shape shape;
  std::vector<Verdict> verdicts;
  std::vector<tuner::Table> tables;
  // Relative, for every point of the tables that the profile can price.
  std::vector<double> modelErrors;
  std::vector<double> curveErrors;  // of the S-curves alone
};

Check check(Stand& stand, const tuner::Tuning& tuning, const Options& options, const Progress& progress);

std::string formatTable(const Check& check);
std::string formatJson(const Check& check);

}  // namespace braid::tune
