// What each rank does when rank 0 asks. It leaves all that could block to subprocesses.
#pragma once

#include <map>

#include "cli/doctor/prober.h"
#include "cli/doctor/subprocess.h"
#include "cli/ranks/coordinator.h"

namespace braid::doctor {

// A rank may take this much beyond a request's limit, to end stuck subprocesses and to answer.
inline constexpr std::chrono::seconds kAnswerGrace{10};

struct DoctorRequest {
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

class RankAgent {
 public:
  explicit RankAgent(const DoctorOptions& options) : options_(options) {}

  // Returns within the request's limit.
  std::string handle(const DoctorRequest& request);

 private:
  RankFacts examine(Deadline deadline);
  std::vector<Reply> probe(const std::vector<ProbeStep>& steps, Deadline deadline);

  const DoctorOptions& options_;
  std::vector<EnvVariable> settings_;
  std::map<int, Subprocess> probes_;
};

// Gives each rank its request, and returns the answers by rank. `own` serves rank 0 in this process. A rank that has
// failed has no answer, and the rest go on without it.
std::vector<std::optional<std::string>> askAgents(ranks::Coordinator& coordinator, RankAgent& own,
                                                  const std::vector<DoctorRequest>& requests);

// Runs the agent of another rank. Returns the job's exit status, and throws if rank 0 goes away or falls silent.
int serveCoordinator(Descriptor socket, const DoctorOptions& options);

}  // namespace braid::doctor
