// What each rank does at rank 0's word. It leaves all that could block to errands.
#pragma once

#include <map>

#include "cli/doctor/errand.h"
#include "cli/doctor/prober.h"

namespace braid::doctor {

struct Order {
  enum Kind {
    kExit,     // with `status`
    kRelease,  // ends the probes. These two are the same in every version.
    kExamine,  // answers with RankFacts
    kProbe,    // takes all `steps` at once, and answers with a Reply for each
  };
  int kind = kExit;
  int status = 0;
  int64_t limitMs = 0;
  std::vector<ProbeStep> steps;

  void fields(auto& visit) { visit(kind, status, limitMs, steps); }
};

class Agent {
 public:
  explicit Agent(const Options& options) : options_(options) {}

  // Returns within the order's limit.
  std::string obey(const Order& order);

 private:
  RankFacts examine(Deadline deadline);
  std::vector<Reply> probe(const std::vector<ProbeStep>& steps, Deadline deadline);

  const Options& options_;
  std::vector<Variable> settings_;
  std::map<int, Errand> probes_;
};

}  // namespace braid::doctor
