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

class Cluster {
 public:
  Cluster(const sim::NetworkOptions& options, Placement placement, const Side& side, Nanoseconds pollPeriod);

  sim::Network& network() { return *network_; }
  Nanoseconds now() const { return now_; }
  int size() const { return static_cast<int>(plugins_.size()); }
  const Seat& seat(int rank) const { return placement_.seats[rank]; }
  Plugin& plugin(int rank) { return *plugins_[rank]; }

  // Fills in both ends of each.
  void connect(std::span<Link> links);

  // Lets one poll period pass, and calls `visit` for each rank at its own moment in it.
  void sweep(const std::function<void(int rank)>& visit);
  // Does a rank's background work, if that is due. A visit should call it.
  void step(int rank);

  void noteProgress() { lastProgress_ = now_; }
  // Throws, with `describeWaits`, if there has been no progress for seconds.
  void requireProgress(const std::function<std::string()>& describeWaits);

 private:
  struct Turn {
    Nanoseconds phase;
    int rank;
  };

  void connectTogether(std::span<Link> links);
  void drawPhases();

  const std::unique_ptr<sim::Network> network_;
  const Nanoseconds& now_;
  const Placement placement_;
  const Plugins plugins_;
  const Nanoseconds pollPeriod_;
  Random random_;
  std::vector<Turn> turns_;
  uint64_t sweeps_ = 0;
  std::vector<Nanoseconds> nextSteps_;
  Nanoseconds lastProgress_{};
};

}  // namespace braid::fabric
