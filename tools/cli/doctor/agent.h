// What each rank does at rank 0's word. It leaves all that could block to errands.
#pragma once

#include <map>

#include "cli/doctor/errand.h"
#include "cli/doctor/prober.h"
#include "cli/ranks/coordinator.h"

namespace braid::doctor {

// A rank may take this much beyond a request's limit, to end stuck subprocesses and to answer.
inline constexpr std::chrono::seconds kAnswerGrace{10};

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

// Gives each rank its request, and returns the answers by rank. `own` serves rank 0 in this process. A rank that has
// failed has no answer, and the rest go on without it.
std::vector<std::optional<std::string>> askAgents(ranks::Coordinator& coordinator, Agent& own,
                                                  const std::vector<Order>& orders);

// Runs the agent of another rank. Returns the job's exit status, and throws if rank 0 goes away or falls silent.
int serveCoordinator(Descriptor socket, const Options& options);

}  // namespace braid::doctor
