#include "cli/top/metrics.h"

#include <map>

#include "cli/shared/text.h"

namespace braid::top {
namespace {

struct Metric {
  // What becomes of several values with the same labels, as from two jobs that both have a rank 0.
  enum Merge { kSum, kMost };

  std::string_view name;  // a counter's ends in _total
  Merge merge;
  std::string_view help;
};

constexpr Metric kTimestamp{"snapshot_timestamp_seconds", Metric::kMost, "When these values were read."};
constexpr Metric kOmitted{"omitted_series", Metric::kSum, "Series that were left out to bound their number."};
constexpr Metric kProcesses{"processes", Metric::kSum, "Processes that use Braid."};
constexpr Metric kHalted{"rank_halted", Metric::kMost, "1 if the rank is stuck, stopped or dead."};
constexpr Metric kFailovers{"failovers_total", Metric::kSum, "Times that a sender left a route for a fault."};
constexpr Metric kReplays{"replayed_slices_total", Metric::kSum, "Slices that were sent again after a failover."};
constexpr Metric kFailedConnections{"failed_connections", Metric::kSum, "Open connections that have failed for good."};
constexpr Metric kWait{"longest_wait_seconds", Metric::kMost, "The longest wait that is going on."};
constexpr Metric kLatency{"send_latency_seconds", Metric::kMost, "The time that recent sends took."};
constexpr Metric kSent{"sent_bytes_total", Metric::kSum, "Payload that was sent."};
constexpr Metric kReceived{"received_bytes_total", Metric::kSum, "Payload that was received."};
constexpr Metric kRoutes{"routes", Metric::kSum, "Routes from the rail to peers."};
constexpr Metric kRailUp{"rail_up", Metric::kMost, "1 if the rail's link is up."};
constexpr Metric kRailSlow{"rail_slow", Metric::kMost, "1 if the rail is slow against its peers on other hosts."};
constexpr Metric kRailChanges{"rail_changes_total", Metric::kMost, "Times that the rail's link has changed."};
constexpr Metric kNic{"nic_events_total", Metric::kSum, "The NIC's own counters, from sysfs."};

std::string quotedLabel(std::string_view raw) {
  std::string quoted = "\"";
  for (const char c : plainAscii(raw)) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + '"';
}

class Exposition {
 public:
  using Label = std::pair<std::string_view, std::string_view>;

  void add(const Metric& metric, std::initializer_list<Label> labels, double value) {
    std::string list;
    for (const auto& [name, words] : labels) appendItem(list, text("{}={}", name, quotedLabel(words)), ",");
    Family& family = families_[metric.name];
    family.help = metric.help;
    double& merged = family.series[list];
    merged = metric.merge == Metric::kSum ? merged + value : std::max(merged, value);
  }

  size_t omitted() const {
    size_t count = 0;
    for (const auto& [name, family] : families_) count += std::max(family.series.size(), kMostSeries) - kMostSeries;
    return count;
  }

  std::string format() const {
    std::string page;
    for (const auto& [name, family] : families_) {
      page += text("# HELP braid_{0} {1}\n# TYPE braid_{0} {2}\n", name, family.help,
                   name.ends_with("_total") ? "counter" : "gauge");
      size_t count = 0;
      for (const auto& [labels, value] : family.series) {
        if (++count > kMostSeries) break;
        page += text("braid_{}{} {}\n", name, labels.empty() ? "" : '{' + labels + '}', value);
      }
    }
    return page;
  }

 private:
  struct Family {
    std::string_view help;
    std::map<std::string, double> series;
  };

  std::map<std::string_view, Family> families_;
};

void addProcess(Exposition& page, const ProcessSnapshot& process) {
  const std::string number = process.who.rank ? std::to_string(*process.who.rank) : "none";
  const Exposition::Label rank{"rank", number};
  page.add(kProcesses, {{"state", wordFor(process.state)}}, 1);
  page.add(kHalted, {rank}, process.state != ProcessState::kRunning);
  if (process.state == ProcessState::kDead) return;

  page.add(kFailovers, {rank}, process.failovers);
  page.add(kReplays, {rank}, process.replays);
  if (process.latency) {
    page.add(kLatency, {rank, {"percentile", "50"}}, process.latency->p50);
    page.add(kLatency, {rank, {"percentile", "90"}}, process.latency->p90);
    page.add(kLatency, {rank, {"percentile", "99"}}, process.latency->p99);
  }
  for (const RailUse& use : process.rails) {
    page.add(kSent, {rank, {"rail", use.name}}, use.traffic.sent);
    page.add(kReceived, {rank, {"rail", use.name}}, use.traffic.received);
  }
  page.add(kFailedConnections, {rank}, 0);
  for (size_t i = 1; i < telemetry::kWaitNames.size(); ++i)
    page.add(kWait, {rank, {"waiting_for", telemetry::kWaitNames[i]}}, 0);
  for (const PeerSnapshot& peer : process.peers) {
    page.add(kFailedConnections, {rank}, peer.failedConnections);
    for (const LongestWait& wait : peer.waits)
      page.add(kWait, {rank, {"waiting_for", wordFor(wait.what)}}, wait.seconds);
    for (const RouteSnapshot& route : peer.routes)
      page.add(kRoutes, {{"rail", route.rail}, {"state", wordFor(route.state)}}, 1);
  }
}

}  // namespace

std::string formatMetrics(const Snapshot& snapshot) {
  Exposition page;
  page.add(kTimestamp, {}, snapshot.time);
  for (const std::string_view state : kProcessStates) page.add(kProcesses, {{"state", state}}, 0);
  for (const ProcessSnapshot& process : snapshot.processes) addProcess(page, process);
  for (const RailSnapshot& rail : snapshot.rails) {
    page.add(kRailUp, {{"rail", rail.name}}, rail.up);
    page.add(kRailSlow, {{"rail", rail.name}}, rail.slow);
    page.add(kRailChanges, {{"rail", rail.name}}, rail.changes);
    for (const std::string_view state : kRouteStates) page.add(kRoutes, {{"rail", rail.name}, {"state", state}}, 0);
    for (const NicCounter& counter : rail.nic) {
      page.add(kNic, {{"rail", rail.name}, {"kind", counter.kind}, {"counter", counter.name}}, counter.total);
    }
  }
  page.add(kOmitted, {}, page.omitted());
  return page.format();
}

}  // namespace braid::top
