// Judges a profile on the job's own communicator, against NCCL's choice and the best that can be forced.
#pragma once

#include "cli/tune/survey.h"
#include "tuner/tuning.h"

namespace braid::tune {

// One collective of one size.
struct ChoiceComparison {
  struct ChoiceTime {
    tuner::Choice choice;
    double us;
  };

  // Beyond the noise: the profile's usual round took longer than NCCL's slowest.
  bool slower() const { return tuned.us > ncclSlowestUs; }

  tuner::Op op;
  uint64_t bytes;
  ChoiceTime nccl;
  ChoiceTime tuned;
  ChoiceTime best;
  double ncclSlowestUs;
};

struct ProfileCheck {
  tuner::Shape shape;
  std::vector<ChoiceComparison> comparisons;
  std::vector<tuner::Table> tables;
  // Relative, for every point of the tables that the profile can price.
  std::vector<double> modelErrors;
  std::vector<double> curveErrors;  // of the S-curves alone
};

ProfileCheck check(measure::TimingTestbed& testbed, const tuner::Tuning& tuning, const TuneOptions& options,
                   const ProgressLog& progress);

std::string formatTable(const ProfileCheck& check);
std::string formatJson(const ProfileCheck& check);

}  // namespace braid::tune
