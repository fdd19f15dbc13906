// Two hosts with a real engine each, in virtual time, for faults to happen to.
#pragma once

#include <list>

#include "engine_host.h"
#include "flow.h"
#include "slow_staging.h"

namespace braid::fabric {

class HostPair {
 public:
  static constexpr int kMostNics = 3;

  struct Options {
    uint64_t seed = 1;
    int nics = 2;
    int nicsPerRootPort = 2;
    double bitsPerSecond = 1e9;
    Variables variables;
    std::array<bool, 2> gpuMemory{};
    Nanoseconds longestStep = std::chrono::microseconds(200);  // while nothing happens
    Variables secondRanks;                                     // in place of `variables` of the same name
    std::vector<sim::NicId> downAtStart;
    int maxCompletions = 1023;
  };

  explicit HostPair(const Options& options);

  sim::Network& network() { return *network_; }
  Nanoseconds now() const { return network_->clock(); }
  Random& random() { return random_; }
  std::list<Flow>& flows() { return flows_; }
  Engine& engine(int rank) { return *ranks_[rank].engine; }

  // With the NIC `primary` at both ends. Other flows go on meanwhile, and `eachStep` is called.
  Flow& connect(
      int from, const Flow::Shape& shape = {}, int primary = 0, const std::function<void()>& eachStep = [] {});
  // False while it drains.
  bool close(Flow::End& end);

  // Each rank does what it can, and a little time passes.
  void step();
  void run(Nanoseconds time);
  // Returns how long that took. Throws if it takes longer than `limit`.
  Nanoseconds runUntil(const std::function<bool()>& reached, Nanoseconds limit);

  // Finishes what is posted and closes all. Throws on a late write, or if the engines keep anything.
  void finish();

  // The longest time in which no receive has completed, since the last call.
  Nanoseconds takeLongestStall();
  uint64_t bytesWritten(int rank, int nic) const { return ranks_[rank].counters[nic].bytesWritten; }
  uint64_t reads(int rank, int nic) const { return ranks_[rank].counters[nic].reads; }
  uint64_t doorbells(int rank, int nic) const { return ranks_[rank].counters[nic].sendDoorbells; }
  uint64_t queuePairsMade(int rank, int nic) const { return ranks_[rank].counters[nic].qpsTotal; }
  uint64_t registrations(int rank, int nic) const { return ranks_[rank].counters[nic].registrationsLive; }
  size_t linesWith(std::string_view words) const;

  ClientId client = 0;                      // of the flows that connect from now on
  std::array<bool, 2> stopped{};            // as by SIGSTOP: the NIC and the kernel go on
  std::function<bool(int rank)> alsoVisit;  // true if the rank was active
  Nanoseconds longestStep;
  StagingState staging;
  std::string log;

 private:
  struct Rank {
    Pool pool;
    std::span<const sim::Counters> counters;
    std::unique_ptr<Engine> engine;
  };

  bool visit(int rank);
  bool holdsNothing() const;

  const Options options_;
  Random random_;
  const std::unique_ptr<sim::Network> network_;
  const NetworkClock clock_;
  std::array<Rank, 2> ranks_;
  std::list<Flow> flows_;
  Nanoseconds pause_{};
  Nanoseconds receivedAt_{};
  Nanoseconds longestStall_{};
};

}  // namespace braid::fabric
