// Joins what the hosts say of their rails and routes, and finds the fewest parts that explain it. Pure.
#pragma once

#include <set>

#include "cli/report/records.h"

namespace braid::report {

struct Port {
  auto operator<=>(const Port&) const = default;  // NOLINT(modernize-use-nullptr)

  std::string host;
  std::string rail;
};

// All the times that one part of the network was down.
struct Outage {
  std::vector<Port> ports;  // one, or the two ends of a path if nothing tells them apart
  bool lostLink = false;    // its own host saw that, so it is no guess
  bool carriesBootstrap = false;
  int times = 0;
  double firstAt = 0;
  double lastAt = 0;
  std::optional<double> backAt;  // after the last time
};

std::vector<Outage> findOutages(const Job& job);

// Hosts between which no route worked at the end.
struct CutOff {
  // Whether that is how it came about: a lasting outage of one of its ports, and not one of long before.
  bool isDueTo(const Outage& outage) const;

  std::string host;
  std::set<std::string> from;
  double since = 0;
};

std::vector<CutOff> findCutOffs(const Job& job, const std::vector<Outage>& outages);

// The process's last word on what it waits for, if that is not "nothing".
const Event* lastStalls(const Record& record);

}  // namespace braid::report
