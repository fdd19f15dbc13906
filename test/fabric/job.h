// One pattern of traffic, run on a cluster by a proxy for each rank.
#pragma once

#include "cluster.h"
#include "proxy.h"

namespace braid::fabric {

// What a scenario runs, and on what.
struct Setup {
  sim::NetworkOptions network;
  Placement placement;
  Workload workload;
  Nanoseconds pollPeriod = std::chrono::microseconds(2);
};

class Job {
 public:
  // Connects the pairs that the workload uses. No payload is copied.
  Job(Cluster& cluster, Workload workload);

  const Workload& workload() const { return workload_; }
  const std::vector<Stream>& streams() const { return streams_; }
  const Proxy& proxy(int rank) const { return proxies_[rank]; }
  Nanoseconds watchedProcessorTime() const { return watchedTime_; }

  // From a barrier, with none between the iterations. Returns when the last rank finished each, since the start.
  std::vector<Nanoseconds> run(int iterations);
  void start(int iterations);
  void runUntil(Nanoseconds time);

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* start) const;
  };

  void forecast();
  void sweep();
  void visit(int rank);
  void visitWatched(int rank);
  std::string describeWaits() const;

  Cluster& cluster_;
  const Workload workload_;
  const std::vector<Stream> streams_;
  std::unique_ptr<std::byte, Unmap> buffers_;
  std::vector<Proxy> proxies_;
  std::vector<Nanoseconds> starts_;

  std::vector<Nanoseconds> nextVisits_;
  std::vector<int> awaited_;
  Nanoseconds watchedTime_{};
};

}  // namespace braid::fabric
