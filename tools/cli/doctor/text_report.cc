#include <map>

#include "cli/doctor/report.h"
#include "common/text.h"

namespace braid::doctor {
namespace {

using Row = std::vector<std::string>;

// Every line goes through this, since names and values come from users and peers.
std::string lineOf(std::string_view words) {
  return printable(words.substr(0, words.find_last_not_of(' ') + 1)) + '\n';
}

// The first row is the heading.
std::string tableOf(const std::vector<Row>& rows) {
  if (rows.size() < 2) return "";
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table = "\n";
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += text("  {:{}}", row[i].empty() ? "-" : row[i], widths[i]);
    table += lineOf(line);
  }
  return table;
}

std::string ifKnown(int number, int least) { return number >= least ? std::to_string(number) : ""; }

std::string pciText(const PciFacts& pci) {
  return pci.width == 0 ? pci.address : text("{} x{} {:g} GT/s", pci.address, pci.width, pci.megatransfers / 1000.0);
}

std::string limitText(int64_t limit, int shift, std::string_view unit) {
  return limit == kUnlimited ? "unlimited" : text("{}{}", limit >> shift, unit);
}

std::string softwareText(const RankFacts& facts) {
  const SoftwareFacts& software = facts.software;
  std::string lines;
  if (!software.pluginPath.empty()) {
    lines += lineOf(text("  plugin  {} ({})", software.pluginVersion.empty() ? "not started" : software.pluginVersion,
                         software.pluginPath));
  }
  for (const NcclFacts& nccl : software.nccls) {
    lines += lineOf(text("  NCCL    {} ({}: {})", nccl.versionText(), nccl.source, nccl.path));
  }
  if (!facts.network.known) return lines;
  const Limits& limits = facts.network.limits;
  return lines + lineOf("  tuner   " + facts.network.tuner) +
         lineOf(text("  limits  locked memory {}, descriptors {}, /dev/shm {}",
                     limitText(limits.lockedBytes, 10, " KiB"), limitText(limits.descriptors, 0, ""),
                     limitText(limits.sharedMemoryBytes, 20, " MiB free")));
}

std::string hostText(const ClusterModel& cluster) {
  const ClusterHost& host = cluster.hosts.front();
  const RankFacts& facts = *cluster.ranks[host.ranks.front()];
  std::vector<Row> rails{{"rail", "kind", "speed", "MTU", "address", "GID", "PCIe", "NUMA"}};
  for (const size_t port : host.ports) {
    const RailFacts& rail = cluster.ports[port].rail;
    rails.push_back({rail.name, rail.roceVersion == 0 ? rail.kind : text("{} v{}", rail.kind, rail.roceVersion),
                     rateText(rail.speedMbps * 1e6), ifKnown(rail.mtu, 1), rail.address, ifKnown(rail.gidIndex, 0),
                     pciText(rail.pci), ifKnown(rail.pci.numaNode, 0)});
  }
  std::vector<Row> gpus{{"GPU", "NUMA", "distance", "nearest rails"}};
  for (const GpuFacts& gpu : facts.network.gpus) {
    gpus.push_back({pciText(gpu.pci), ifKnown(gpu.pci.numaNode, 0), gpu.distance, someOf(gpu.nearestRails)});
  }
  const std::string& summary = facts.network.summary;
  return lineOf(text("{}: {}", host.name, summary.empty() ? "no rails" : summary)) + softwareText(facts) +
         tableOf(rails) + tableOf(gpus);
}

// A row for each rail of the cluster, under the name that its first host gives it.
std::string linksText(const ClusterModel& cluster) {
  struct LinkCounts {
    size_t links = 0;
    size_t dead = 0;
    size_t slow = 0;
    std::vector<double> rates;
  };
  std::map<size_t, LinkCounts> byPlane;
  const std::vector<size_t> planes = cluster.planes();
  for (const RailLink& link : cluster.links) {
    LinkCounts& counts = byPlane[planes[link.ends[0]]];
    ++counts.links;
    counts.dead += link.state == RailLink::kDead;
    counts.slow += link.slow;
    if (link.state == RailLink::kWorks) counts.rates.push_back(link.slowerRate());
  }
  std::vector<Row> rows{{"rail", "kind", "links", "dead", "slow", "unchecked", "slowest", "median", "fastest"}};
  for (auto& [plane, counts] : byPlane) {
    std::vector<double>& rates = counts.rates;
    std::sort(rates.begin(), rates.end());
    const auto rateAt = [&](size_t index) { return rates.empty() ? "" : rateText(rates[index]); };
    const RailFacts& rail = cluster.ports[plane].rail;
    rows.push_back({rail.name, rail.kind, std::to_string(counts.links), std::to_string(counts.dead),
                    std::to_string(counts.slow), std::to_string(counts.links - counts.dead - rates.size()), rateAt(0),
                    rateAt(rates.size() / 2), rateAt(rates.size() - 1)});
  }
  return tableOf(rows);
}

std::string findingText(const Finding& finding) {
  std::vector<std::string> locations;
  locations.reserve(finding.locations.size());
  for (const Location& location : finding.locations)
    locations.push_back(location.part.empty() ? location.host : location.host + " " + location.part);
  return lineOf(text("{} [{}] {}{}{}", kGradeNames[static_cast<size_t>(finding.grade)], finding.code, someOf(locations),
                     locations.empty() ? "" : ": ", finding.what)) +
         lineOf("  fix: " + finding.fix);
}

}  // namespace

std::string textReport(const ClusterModel& cluster, const Findings& findings) {
  std::string report;
  if (!cluster.hosts.empty()) report = hostText(cluster);
  if (cluster.ranks.size() > 1) {
    report +=
        '\n' + lineOf(text("{} on {}:", counted(cluster.ranks.size(), "rank"), counted(cluster.hosts.size(), "host")));
    report += cluster.links.empty() ? lineOf("  no links to check") : linksText(cluster).substr(1);
  }
  std::array<size_t, kGradeNames.size()> counts{};
  if (!findings.all.empty() && !report.empty()) report += '\n';
  for (const Finding& finding : findings.all) {
    report += findingText(finding);
    ++counts[static_cast<size_t>(finding.grade)];
  }
  std::string total;
  for (size_t grade = 0; grade < counts.size(); ++grade) appendItem(total, counted(counts[grade], kGradeNames[grade]));
  return report + '\n' + lineOf(total);
}

}  // namespace braid::doctor
