// Times collectives on the ranks of a launched job, under the user's own NCCL.
#pragma once

#include "cli/ranks/coordinator.h"
#include "cli/tune/requests.h"
#include "cli/tune/testbed.h"
#include "cli/tune/tune.h"

namespace braid::tune {

class NcclTestbed final : public TimingTestbed {
 public:
  // The coordinator must have the ranks' hellos.
  NcclTestbed(ranks::Coordinator& coordinator, const TuneOptions& options);

  int ranks() const override { return coordinator_.size(); }
  int restart(const Variables& variables) override;
  tuner::Layout join(std::span<const int> members) override;
  tuner::Offer offer(tuner::Op op, uint64_t bytes) override;
  LibrarySchedules librarySchedules() override;
  double time(const TimedTrial& trial) override;

  // Ends the ranks with success. Without this they fail when the coordinator is destroyed.
  void finish();

 private:
  void stopWorkers();
  // These three take the launcher's ranks. `doing` completes "while ...".
  void send(int rank, TuneRequest::Kind kind, std::string body = {});
  std::vector<std::string> gather(std::span<const int> who, std::string_view doing);
  std::vector<std::string> ask(std::span<const int> who, TuneRequest::Kind kind, const std::string& body,
                               std::string_view doing);

  ranks::Coordinator& coordinator_;
  const TuneOptions& options_;
  std::vector<int> everyone_;     // the launcher's ranks, in the testbed's order
  std::vector<int> placeOnHost_;  // by the launcher's rank
  std::vector<int> members_;      // the launcher's ranks that the present communicator has
  bool working_ = false;
};

}  // namespace braid::tune
