#include "cli/doctor/comparison.h"

#include <functional>
#include <map>

#include "common/text.h"

namespace braid::doctor {
namespace {

// Those that name a host's own devices and files, or only steer the log. Profiles and rules are compared by meaning.
bool mayDiffer(std::string_view name) {
  constexpr std::array kOwn = {"NCCL_IB_HCA",  "NCCL_SOCKET_IFNAME", "NCCL_IB_GID_INDEX", "NCCL_HOSTID",
                               "BRAID_ROUTES", "BRAID_PROFILE",      "BRAID_SYSFS_ROOT"};
  return std::find(kOwn.begin(), kOwn.end(), name) != kOwn.end() || name.starts_with("NCCL_DEBUG") ||
         name.ends_with("_FILE") || name.ends_with("_LIBRARY") || name.ends_with("_DIR");
}

// Ranks that disagree on these hang, or cannot connect.
bool mustAgree(std::string_view name) { return name == "NCCL_ALGO" || name == "NCCL_PROTO" || name == "NCCL_NET"; }

// Who has which value of one thing.
class Poll {
 public:
  void count(const std::string& value, const Place& place) {
    auto camp = std::find_if(camps_.begin(), camps_.end(), [&](const Camp& one) { return one.value == value; });
    if (camp == camps_.end()) camp = camps_.insert(camp, {value});
    if (camp->places.empty() || camp->places.back() != place) camp->places.push_back(place);
  }

  void report(Grade grade, Code code, std::string_view subject, std::string fix, Findings& findings) {
    constexpr size_t kCampsShown = 4;
    if (camps_.size() < 2) return;
    std::stable_sort(camps_.begin(), camps_.end(),
                     [](const Camp& a, const Camp& b) { return a.places.size() > b.places.size(); });
    std::vector<Place> dissenters;
    std::string values;
    for (size_t i = 0; i < camps_.size(); ++i) {
      std::vector<std::string> hosts;
      for (const Place& place : camps_[i].places) hosts.push_back(place.host);
      if (i > 0) dissenters.insert(dissenters.end(), camps_[i].places.begin(), camps_[i].places.end());
      if (i < kCampsShown) appendItem(values, text("{} on {}", camps_[i].value, someOf(hosts)), "; ");
    }
    if (camps_.size() > kCampsShown) values += "; and " + counted(camps_.size() - kCampsShown, "other value");
    findings.add(grade, code, std::move(dissenters), text("{} is {}", subject, values), std::move(fix));
  }

 private:
  struct Camp {
    std::string value;
    std::vector<Place> places;
  };
  std::vector<Camp> camps_;
};

// A rank that does not know abstains, with an empty value.
Poll pollRanks(const Cluster& cluster, const std::function<std::string(const RankFacts&)>& valueOf) {
  Poll poll;
  for (const Machine& host : cluster.hosts) {
    for (const size_t rank : host.ranks) {
      if (const std::string value = valueOf(*cluster.ranks[rank]); !value.empty()) poll.count(value, {host.name});
    }
  }
  return poll;
}

void compareVersions(const Cluster& cluster, Findings& findings) {
  pollRanks(cluster, [](const RankFacts& rank) {
    return rank.software.pluginVersion;
  }).report(Grade::kError, "version-differs", "the plugin's version", "install one Braid on all hosts", findings);
  const auto ncclsOf = [](const RankFacts& rank) {
    std::set<std::string> versions;
    for (const NcclFacts& nccl : rank.software.nccls) versions.insert(nccl.versionText());
    std::string list;
    for (const std::string& version : versions) appendItem(list, version, " and ");
    return list;
  };
  pollRanks(cluster, ncclsOf)
      .report(Grade::kWarning, "version-differs", "NCCL", "give all ranks of a job one NCCL", findings);
  pollRanks(cluster, [](const RankFacts& rank) { return rank.network.tunerDigest; })
      .report(Grade::kError, "profile-differs", "the tuner's digest",
              "give all hosts the same BRAID_PROFILE, NCCL_TUNER_CONFIG_FILE and BRAID_PARTITION_SIZE, and the same "
              "files; Braid refuses to connect otherwise",
              findings);
}

void compareSettings(const Cluster& cluster, Findings& findings) {
  std::set<std::string> names;
  for (const auto& rank : cluster.ranks) {
    if (!rank) continue;
    for (const Variable& variable : rank->network.settings) names.insert(variable.name);
  }
  std::erase_if(names, mayDiffer);
  for (const std::string& name : names) {
    const auto valueOf = [&](const RankFacts& rank) -> std::string {
      for (const Variable& variable : rank.network.settings) {
        const std::string_view value = trim(variable.value);
        if (variable.name == name && !value.empty()) return text("'{}'", name == "NCCL_NET" ? lowercase(value) : value);
      }
      return rank.network.known ? "unset" : "";
    };
    pollRanks(cluster, valueOf)
        .report(mustAgree(name) ? Grade::kError : Grade::kWarning, "setting-differs", name,
                "set it alike everywhere; mpirun passes on only what -x names, and nccl.conf may differ", findings);
  }
}

// A host with the commonest number of rails, and the greater of two that are as common.
size_t typicalHost(const Cluster& cluster) {
  std::map<size_t, size_t> hostsWith;
  for (const Machine& host : cluster.hosts) hostsWith[host.sites.size()] += !host.sites.empty();
  const auto merit = [&](const Machine& host) { return std::pair(hostsWith[host.sites.size()], host.sites.size()); };
  return std::max_element(cluster.hosts.begin(), cluster.hosts.end(),
                          [&](const Machine& a, const Machine& b) { return merit(a) < merit(b); }) -
         cluster.hosts.begin();
}

void findMissingRails(const Cluster& cluster, Findings& findings) {
  const size_t typical = typicalHost(cluster);
  for (size_t index = 0; index < cluster.hosts.size(); ++index) {
    const Machine& host = cluster.hosts[index];
    if (index == typical || host.sites.empty()) continue;  // it has said why
    const std::vector<SitePair> pairs = cluster.pairRails(typical, index);
    const auto& down = cluster.ranks[host.ranks.front()]->network.downPorts;
    Findings missing;
    for (const size_t site : cluster.hosts[typical].sites) {
      if (std::any_of(pairs.begin(), pairs.end(), [&](const SitePair& pair) { return pair[0] == site; })) continue;
      const Place model = cluster.placeOf(site);
      if (std::find(down.begin(), down.end(), model.part) == down.end()) {
        missing.addHere(Grade::kWarning, "rail-missing", "",
                        text("it has no rail that faces {} of {}", model.part, model.host),
                        "compare the two hosts' NICs, addresses, NCCL_IB_HCA and NCCL_SOCKET_IFNAME");
        continue;
      }
      missing.addHere(Grade::kError, "rail-dead", model.part,
                      "dead: it has no link or no address, and other hosts use theirs",
                      "check this port's cable, switch port and address");
      for (Finding& finding : findings.all) {
        if (finding.code == "port-down") std::erase(finding.places, Place{host.name, model.part});
      }
    }
    findings.adopt(missing, host.name);
  }
  std::erase_if(findings.all, [](const Finding& one) { return one.code == "port-down" && one.places.empty(); });
}

void compareRails(const Cluster& cluster, Findings& findings) {
  struct Polls {
    Poll speed;
    Poll mtu;
  };
  std::map<size_t, Polls> planes;
  const std::vector<size_t> planeOf = cluster.planes();
  for (size_t site = 0; site < cluster.sites.size(); ++site) {
    const RailFacts& rail = cluster.sites[site].rail;
    planes[planeOf[site]].speed.count(rateText(rail.speedMbps * 1e6), cluster.placeOf(site));
    if (rail.mtu != 0) planes[planeOf[site]].mtu.count(std::to_string(rail.mtu), cluster.placeOf(site));
  }
  for (auto& [plane, polls] : planes) {
    polls.speed.report(Grade::kWarning, "rails-differ", "this rail's speed",
                       "check the slower port's cable, and the speed that its switch port has agreed to", findings);
    polls.mtu.report(Grade::kWarning, "rails-differ", "this rail's MTU",
                     "set one MTU on all hosts, which the switches must allow", findings);
  }
}

}  // namespace

void compareHosts(const Cluster& cluster, Findings& findings) {
  compareVersions(cluster, findings);
  compareSettings(cluster, findings);
  findMissingRails(cluster, findings);
  compareRails(cluster, findings);
}

}  // namespace braid::doctor
