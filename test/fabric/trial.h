// One run of one scenario, for one side and seed.
#pragma once

#include "job.h"

namespace braid::fabric {

struct Figure {
  enum class Better { kHigher, kLower };

  std::string name;
  std::string unit;
  Better better;
  double value;
};

// What the command line sets. An empty option leaves the choice to the scenario.
struct TrialOptions {
  sim::NetworkOptions network;  // but for its shape
  int channels = 4;
  bool wholeSlots = false;
  Gpu gpu;
  std::optional<size_t> peerBytes;
  std::optional<Nanoseconds> pollPeriod;
  Nanoseconds warmUp = std::chrono::milliseconds(30);
  Nanoseconds timed = std::chrono::milliseconds(20);
  bool verbose = false;
};

class Trial {
 public:
  Trial(const TrialOptions& wanted, Side side, bool stock) : options(wanted), isStock(stock), side_(std::move(side)) {}

  // Hosts under one leaf, with one NIC and `ranksPerHost` ranks each, and no traffic.
  Setup setup(int hosts, int ranksPerHost = 1) const;
  size_t peerBytes(size_t usual) const { return options.peerBytes.value_or(usual); }

  // Takes down the cluster that it made before, and connects a new one.
  void build(const Setup& setup);
  Cluster& cluster() { return *cluster_; }
  Job& job() { return *job_; }

  // Both run for about as long as the options say, if an iteration takes `bound` seconds, and report how near it came.
  void warmUp(double bound);
  void measure(double bound);
  // With a barrier before each iteration, if the workload has delays or gaps. The times leave the gaps out.
  std::vector<Nanoseconds> run(const char* phase, int iterations);

  void report(std::string name, std::string unit, Figure::Better better, double value);
  // Adds the pauses, marks and drops of the last cluster.
  std::vector<Figure> finish();

  const TrialOptions options;
  const bool isStock;

 private:
  const Side side_;
  std::unique_ptr<Cluster> cluster_;
  std::unique_ptr<Job> job_;
  std::vector<Figure> figures_;
};

}  // namespace braid::fabric
