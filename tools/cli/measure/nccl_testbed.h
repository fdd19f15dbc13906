// Times collectives on the ranks of a launched job, under the user's own NCCL.
#pragma once

#include <algorithm>

#include "cli/measure/job.h"
#include "cli/measure/network_use.h"
#include "cli/measure/requests.h"
#include "cli/measure/testbed.h"
#include "cli/ranks/coordinator.h"

namespace braid::measure {

class NcclTestbed final : public TimingTestbed {
 public:
  // The coordinator must have the ranks' hellos.
  NcclTestbed(ranks::Coordinator& coordinator, const JobOptions& options);

  int ranks() const override { return coordinator_.size(); }
  int restart(const Variables& variables) override;
  tuner::Layout join(std::span<const int> members) override;
  tuner::Offer offer(tuner::Op op, uint64_t bytes) override;
  LibrarySchedules librarySchedules() override;
  double time(const TimedTrial& trial) override;

  int hosts() const { return static_cast<int>(std::ranges::count(placeOnHost_, 0)); }
  // As `restart`, with the network and the tuner of `config` too. Without the forcing tuner, `join` knows no
  // partitions.
  NcclRelease start(WorkerConfig config);
  void stopWorkers();
  // Runs an all-to-all or an all-reduce once, and throws if any rank gets a wrong value.
  void verify(const TimedTrial& trial);
  void registerBuffers();
  // Of all ranks since their start.
  NetworkUse networkUse();

  // Ends the ranks with success. Without this they fail when the coordinator is destroyed.
  void finish();

 private:
  // These three take the launcher's ranks. `doing` completes "while ...".
  void send(int rank, WorkerRequest::Kind kind, std::string body = {});
  std::vector<std::string> gather(std::span<const int> who, std::string_view doing);
  std::vector<std::string> ask(std::span<const int> who, WorkerRequest::Kind kind, const std::string& body,
                               std::string_view doing);

  ranks::Coordinator& coordinator_;
  const JobOptions& options_;
  std::vector<int> everyone_;     // the launcher's ranks, in the testbed's order
  std::vector<int> placeOnHost_;  // by the launcher's rank
  std::vector<int> members_;      // the launcher's ranks that the present communicator has
  bool working_ = false;
};

}  // namespace braid::measure
