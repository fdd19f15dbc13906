// A rank of `braid tune` or `braid check`. It never touches CUDA itself, so that it can fork a worker for each set of
// variables. The worker holds the GPU and NCCL, and answers rank 0's requests.
#pragma once

#include <memory>
#include <set>

#include "cli/measure/collectives.h"
#include "cli/measure/requests.h"
#include "cli/measure/testbed.h"
#include "cli/ranks/message_socket.h"

namespace braid::measure {

class NcclWorker {
 public:
  explicit NcclWorker(const WorkerConfig& start);

  // Returns the answer.
  std::string handle(const WorkerRequest& request);

 private:
  std::string join(const JoinRequest& joining);
  std::string offer(const TrialRequest& run);
  LibrarySchedules librarySchedules(bool start);
  std::chrono::nanoseconds time(const TrialRequest& run);
  void verify(const TrialRequest& run);
  void enqueue(const TrialRequest& run) const;

  RankGpu gpu_;
  Nccl nccl_;
  bool forces_;
  uint32_t verified_ = 0;                    // runs
  std::set<std::pair<int, int>> connected_;  // collectives and methods that this communicator has run
  std::unique_ptr<CollectiveLibrary> collectives_;
  std::set<std::pair<std::string, uint64_t>> warmedUp_;  // schedules and sizes, which then have their scratch
};

// Prepares the process's environment for an NcclWorker.
void prepareEnvironment(const WorkerConfig& start);

// Serves the requests that come over `socket`, and returns the status to exit with.
int serve(Descriptor socket, ranks::Clock::duration timeout);

}  // namespace braid::measure
