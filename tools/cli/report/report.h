// `braid report`: a verdict on a job from its records of incidents, and then their timeline.
#pragma once

#include <string>
#include <vector>

namespace braid::report {

struct ReportOptions {
  std::vector<std::string> paths;  // none means the folder that a job here would write to
  int earlier = 0;                 // jobs to go back
  int lines = 40;
};

// Returns false if a file had to be left out.
bool run(const ReportOptions& options);

}  // namespace braid::report
