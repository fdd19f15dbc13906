// Many ranks on one virtual network, in one thread.
#pragma once

#include "plugin.h"
#include "random.h"

namespace braid::fabric {

// NCCL's one-way comm, from both ends.
struct Link {
  int from;
  int to;
  int channel;
  void* sender = nullptr;
  void* receiver = nullptr;
};

// What all ranks have done so far.
struct Tally {
  uint64_t doorbells = 0;  // of send queues
  uint64_t bytes = 0;
  uint64_t bytesAway = 0;  // of those, by a NIC that NCCL did not choose for the rank
  uint64_t warnings = 0;
};

class Cluster {
 public:
  Cluster(const sim::NetworkOptions& options, Placement placement, const Side& side, Nanoseconds pollPeriod);

  sim::Network& network() { return *network_; }
  Nanoseconds now() const { return now_; }
  int size() const { return static_cast<int>(plugins_.size()); }
  const Seat& seat(int rank) const { return placement_.seats[rank]; }
  Plugin& plugin(int rank) { return *plugins_[rank]; }

  Tally tally() const;

  // Fills in both ends of each.
  void connect(std::span<Link> links);

  // Lets one poll period pass, and calls `visit` for each rank at its own moment in it. The cost of a visit's verbs
  // calls puts off that rank's next one.
  void sweep(const std::function<void(int rank)>& visit);
  // Lets time pass with only the background work.
  void idle(Nanoseconds time);
  // Does a rank's background work, if that is due. A visit should call it.
  void step(int rank);

  void noteProgress() { lastProgress_ = now_; }
  // Throws, with `describeWaits`, if there has been no progress for seconds.
  void requireProgress(const std::function<std::string()>& describeWaits);

 private:
  struct Turn {
    Nanoseconds phase;  // beyond the period if the rank is still busy then
    int rank;
  };

  void connectTogether(std::span<Link> links);
  void drawPhases();

  const std::unique_ptr<sim::Network> network_;
  const Nanoseconds& now_;
  const Placement placement_;
  const Plugins plugins_;
  const Nanoseconds pollPeriod_;
  uint64_t seed_;
  Random random_;
  std::vector<Turn> turns_;  // by phase
  uint64_t sweeps_ = 0;
  std::vector<Nanoseconds> nextSteps_;
  Nanoseconds lastProgress_{};
};

}  // namespace braid::fabric
