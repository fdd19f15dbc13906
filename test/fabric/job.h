// One pattern of traffic, run on a cluster by a proxy for each rank.
#pragma once

#include <optional>

#include "cluster.h"
#include "proxy.h"

namespace braid::fabric {

struct Workload {
  std::vector<Transfer> transfers;
  int channels = 4;
  bool wholeSlots = false;
  std::map<int, Nanoseconds> delays;  // by rank, after each barrier
  // A rank whose processor time is measured. The others are then polled only while it waits for them, and rarely
  // besides, so that they neither take all the time nor empty its caches.
  std::optional<int> watched;
};

class Job {
 public:
  // Connects the pairs that the workload uses. No payload is copied.
  Job(Cluster& cluster, Workload workload);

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
