#include "cli/doctor/diagnosis.h"

#include <map>

#include "common/text.h"

namespace braid::doctor {
namespace {

double quantile(std::vector<double> values, double share) {
  std::sort(values.begin(), values.end());
  const auto below = static_cast<size_t>((1 - share) * static_cast<double>(values.size() - 1));
  return values[values.size() - 1 - below];
}

// Links are alike if they are of one kind, and their slower ends report one speed.
using LinkClass = std::pair<std::string, int>;

LinkClass classOf(const ClusterModel& cluster, const RailLink& link) {
  const RailFacts& one = cluster.ports[link.ends[0]].rail;
  return {one.kind, std::min(one.speedMbps, cluster.ports[link.ends[1]].rail.speedMbps)};
}

using Links = std::vector<const RailLink*>;

// Works through one symptom: being dead, or being slow.
class LinkDiagnosis {
 public:
  LinkDiagnosis(const ClusterModel& cluster, bool dead, Findings& findings)
      : cluster_(cluster), dead_(dead), findings_(findings), bad_(cluster.ports.size()), good_(cluster.ports.size()) {
    for (const RailLink& link : cluster.links) {
      const bool isBad = dead ? link.state == RailLink::kDead : link.slow;
      for (const size_t end : link.ends) {
        if (isBad) bad_[end].push_back(&link);
        if (!isBad && link.state == RailLink::kWorks) ++good_[end];
      }
      if (isBad) open_.insert(&link);
    }
  }

  void run() {
    reportPlanes();
    for (size_t port = 0; port < bad_.size(); ++port) {
      if (isAtFault(port)) reportRail(port);
    }
    while (!open_.empty()) reportLinksOf(mostInvolved());
  }

 private:
  static size_t peerOf(size_t port, const RailLink& link) { return link.ends[link.ends[0] == port ? 1 : 0]; }

  // It fails with all of its peers, and one of those is shown to be sound.
  bool isAtFault(size_t port) const {
    const auto hasSoundPeer = [&](const RailLink* link) { return good_[peerOf(port, *link)] != 0; };
    return good_[port] == 0 && bad_[port].size() > 1 && std::any_of(bad_[port].begin(), bad_[port].end(), hasSoundPeer);
  }

  void reportPlanes() {
    const std::vector<size_t> planeOf = cluster_.planes();
    std::map<size_t, Links> planes;
    for (const RailLink* link : open_) planes[planeOf[link->ends[0]]].push_back(link);
    for (size_t port = 0; port < bad_.size(); ++port) {
      // One port that is in all the bad links would explain them too.
      const auto plane = planes.find(planeOf[port]);
      if (plane != planes.end() && (good_[port] != 0 || bad_[port].size() == plane->second.size())) planes.erase(plane);
    }
    for (const auto& [plane, links] : planes) {
      std::vector<Location> locations;
      for (size_t port = 0; port < bad_.size(); ++port) {
        if (planeOf[port] == plane && !bad_[port].empty()) locations.push_back(cluster_.locationOf(port));
      }
      const std::string scope = text("between all {} hosts", locations.size());
      report(/*ofRail=*/true, std::move(locations), scope, links,
             dead_ ? "check what they share: this rail's switch, VLAN, MTU, routes and firewall"
                   : "check what they share: this rail's switch, its uplinks, rate limits and other traffic");
    }
  }

  void reportRail(size_t port) {
    report(/*ofRail=*/true, {cluster_.locationOf(port)},
           text("{}with all {} peers tried", directionOf(port), bad_[port].size()), bad_[port],
           dead_ ? "check this port's cable, switch port, VLAN, MTU and firewall"
                 : "check this port's cable, error counters, PCIe link and switch port, and other traffic on it");
  }

  std::string directionOf(size_t port) const {
    const auto onlyIf = [&](bool sending) {
      return std::all_of(bad_[port].begin(), bad_[port].end(), [&](const RailLink* link) {
        const size_t from = (link->ends[0] == port) == sending ? 0 : 1;
        return link->rates[from] < link->rates[1 - from] / 2;
      });
    };
    return dead_ ? "" : onlyIf(true) ? "when sending, " : onlyIf(false) ? "when receiving, " : "";
  }

  Links openLinksOf(size_t port) const {
    Links links = bad_[port];
    std::erase_if(links, [&](const RailLink* link) { return !open_.contains(link); });
    return links;
  }

  size_t mostInvolved() const {
    std::vector<size_t> counts(bad_.size());
    for (const RailLink* link : open_) {
      for (const size_t end : link->ends) ++counts[end];
    }
    return std::max_element(counts.begin(), counts.end()) - counts.begin();
  }

  void reportLinksOf(size_t port) {
    const Links links = openLinksOf(port);
    std::vector<Location> locations{cluster_.locationOf(port)};
    std::vector<std::string> peers;
    for (const RailLink* link : links) {
      locations.push_back(cluster_.locationOf(peerOf(port, *link)));
      peers.push_back(locations.back().host);
    }
    const bool endsAreSound = good_[port] != 0 && good_[peerOf(port, *links.front())] != 0;
    const std::string scope = text("between {} and {}", locations.front().host, someOf(peers));
    report(/*ofRail=*/false, std::move(locations), scope, links,
           endsAreSound
               ? "both ends do well with other hosts, so check the switches and routes between them"
               : "check the cable, switch port, MTU and firewall at each end; a run with more hosts tells which");
  }

  void report(bool ofRail, std::vector<Location> locations, const std::string& scope, const Links& links,
              std::string fix) {
    std::vector<double> rates;
    std::vector<double> expected;
    for (const RailLink* link : links) {
      open_.erase(link);
      rates.push_back(link->slowerRate());
      expected.push_back(link->expectedRate);
    }
    if (dead_) {
      return findings_.add(Grade::kError, ofRail ? kRailDead : kLinkDead, std::move(locations),
                           text("dead {}: {}", scope, links.front()->cause), std::move(fix));
    }
    findings_.add(Grade::kWarning, ofRail ? kRailSlow : kLinkSlow, std::move(locations),
                  text("slow {}: {}, where {} is expected", scope, rateText(quantile(rates, 0.5)),
                       rateText(quantile(expected, 0.5))),
                  std::move(fix));
  }

  static constexpr Code kRailDead{"rail-dead"};
  static constexpr Code kLinkDead{"link-dead"};
  static constexpr Code kRailSlow{"rail-slow"};
  static constexpr Code kLinkSlow{"link-slow"};

  const ClusterModel& cluster_;
  const bool dead_;
  Findings& findings_;
  std::vector<Links> bad_;  // for each port
  std::vector<size_t> good_;
  std::set<const RailLink*> open_;  // bad, and not yet explained
};

// Comparing links with each other cannot show that all are slow.
void compareWithNominal(const ClusterModel& cluster, Findings& findings) {
  std::map<LinkClass, double> best;
  for (const RailLink& link : cluster.links) {
    if (link.state != RailLink::kWorks || !cluster.ports[link.ends[0]].rail.isRdma()) continue;
    double& rate = best[classOf(cluster, link)];
    rate = std::max(rate, link.slowerRate());
  }
  for (const auto& [linkClass, rate] : best) {
    if (rate >= linkClass.second * 1e6 / 2) continue;
    findings.add(Grade::kNote, "below-nominal", {},
                 text("the best link between {} ports of {} delivered {}", linkClass.first,
                      rateText(linkClass.second * 1e6), rateText(rate)),
                 "run on idle hosts with a core for each rail; if it stays so, check PCIe links and flow control");
  }
}

}  // namespace

void markSlowLinks(ClusterModel& cluster, const DoctorOptions& options) {
  // One slow host of three spoils two links of three, so a rail's standard is its upper quartile.
  constexpr double kWithinRail = 0.75;
  constexpr double kAmongRails = 0.5;
  const std::vector<size_t> planes = cluster.planes();
  std::map<LinkClass, std::map<size_t, std::vector<double>>> rates;
  for (const RailLink& link : cluster.links) {
    if (link.state == RailLink::kWorks) rates[classOf(cluster, link)][planes[link.ends[0]]].push_back(link.firstRate);
  }
  std::map<LinkClass, std::map<size_t, double>> expected;
  for (const auto& [linkClass, ofPlanes] : rates) {
    std::vector<double> standards;
    for (const auto& [plane, ofLinks] : ofPlanes) {
      standards.push_back(expected[linkClass][plane] = quantile(ofLinks, kWithinRail));
    }
    const double usual = quantile(standards, kAmongRails);
    for (auto& [plane, standard] : expected[linkClass]) standard = std::max(standard, usual);
  }
  for (RailLink& link : cluster.links) {
    if (link.state != RailLink::kWorks) continue;
    const ClusterHost& host = cluster.hosts[cluster.ports[link.ends[0]].host];
    // The floor is for the rails that carry data, not for an interface that stands behind RDMA ports.
    const bool carries = cluster.ports[link.ends[0]].rail.isRdma() == cluster.ports[host.ports.front()].rail.isRdma();
    const double floor = carries ? options.leastMbps * 1e6 : 0;
    const double usual = expected[classOf(cluster, link)][planes[link.ends[0]]];
    link.expectedRate = std::max(usual, floor);
    link.slow = link.slowerRate() < std::max(usual * options.slowPercent / 100, floor);
  }
}

void diagnoseLinks(const ClusterModel& cluster, Findings& findings) {
  LinkDiagnosis(cluster, /*dead=*/true, findings).run();
  LinkDiagnosis(cluster, /*dead=*/false, findings).run();
  compareWithNominal(cluster, findings);
}

}  // namespace braid::doctor
