// Leads the two ends of each of several links through a probe, in step.
#pragma once

#include "cli/doctor/agent.h"
#include "cli/doctor/cluster.h"

namespace braid::doctor {

class LinkChecker {
 public:
  LinkChecker(ranks::Coordinator& coordinator, RankAgent& own, ClusterModel& cluster, const DoctorOptions& options)
      : coordinator_(coordinator), own_(own), cluster_(cluster), options_(options) {}

  void check(const std::vector<size_t>& links, std::chrono::milliseconds duration);

 private:
  struct Probe {
    RailLink* link;
    std::array<Reply, 2> replies{};  // of each end, to the last step
    std::array<double, 2> rates{};
  };
  using Hosts = std::array<size_t, 2>;

  // Keeps only the probes in which both ends took the step.
  void step(std::chrono::milliseconds limit, const std::function<ProbeStep(const Probe&, size_t end)>& stepOf);
  void recordFailure(const Probe& probe, int kind);
  std::string routesFor(const RailLink& link, size_t end) const;
  Hosts hostsOf(const RailLink& link) const;

  ranks::Coordinator& coordinator_;
  RankAgent& own_;
  ClusterModel& cluster_;
  const DoctorOptions& options_;
  std::vector<Probe> probes_;
  // Of hosts whose interfaces have been tried: two that reach each other, if any do.
  std::map<Hosts, std::optional<PortPair>> interfaces_;
};

}  // namespace braid::doctor
