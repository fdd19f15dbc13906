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

// Counts which hosts have which value of one thing.
class ValueCounts {
 public:
  void count(const std::string& value, const Location& location) {
    auto group =
        std::find_if(groups_.begin(), groups_.end(), [&](const ValueGroup& one) { return one.value == value; });
    if (group == groups_.end()) group = groups_.insert(group, {value});
    if (group->locations.empty() || group->locations.back() != location) group->locations.push_back(location);
  }

  void report(Grade grade, Code code, std::string_view subject, std::string fix, Findings& findings) {
    constexpr size_t kGroupsShown = 4;
    if (groups_.size() < 2) return;
    std::stable_sort(groups_.begin(), groups_.end(),
                     [](const ValueGroup& a, const ValueGroup& b) { return a.locations.size() > b.locations.size(); });
    std::vector<Location> minority;
    std::string values;
    for (size_t i = 0; i < groups_.size(); ++i) {
      std::vector<std::string> hosts;
      for (const Location& location : groups_[i].locations) hosts.push_back(location.host);
      if (i > 0) minority.insert(minority.end(), groups_[i].locations.begin(), groups_[i].locations.end());
      if (i < kGroupsShown) appendItem(values, text("{} on {}", groups_[i].value, someOf(hosts)), "; ");
    }
    if (groups_.size() > kGroupsShown) values += "; and " + counted(groups_.size() - kGroupsShown, "other value");
    findings.add(grade, code, std::move(minority), text("{} is {}", subject, values), std::move(fix));
  }

 private:
  struct ValueGroup {
    std::string value;
    std::vector<Location> locations;
  };
  std::vector<ValueGroup> groups_;
};

// A rank that does not know gives an empty value, and is not counted.
ValueCounts countValues(const ClusterModel& cluster, const std::function<std::string(const RankFacts&)>& valueOf) {
  ValueCounts counts;
  for (const ClusterHost& host : cluster.hosts) {
    for (const size_t rank : host.ranks) {
      if (const std::string value = valueOf(*cluster.ranks[rank]); !value.empty()) counts.count(value, {host.name});
    }
  }
  return counts;
}

void compareVersions(const ClusterModel& cluster, Findings& findings) {
  countValues(cluster, [](const RankFacts& rank) {
    return rank.software.pluginVersion;
  }).report(Grade::kError, "version-differs", "the plugin's version", "install one Braid on all hosts", findings);
  const auto ncclsOf = [](const RankFacts& rank) {
    std::set<std::string> versions;
    for (const NcclFacts& nccl : rank.software.nccls) versions.insert(nccl.versionText());
    std::string list;
    for (const std::string& version : versions) appendItem(list, version, " and ");
    return list;
  };
  countValues(cluster, ncclsOf)
      .report(Grade::kWarning, "version-differs", "NCCL", "give all ranks of a job one NCCL", findings);
  countValues(cluster, [](const RankFacts& rank) { return rank.network.tunerDigest; })
      .report(Grade::kError, "profile-differs", "the tuner's digest",
              "give all hosts the same BRAID_PROFILE, NCCL_TUNER_CONFIG_FILE and BRAID_PARTITION_SIZE, and the same "
              "files; Braid refuses to connect otherwise",
              findings);
}

void compareSettings(const ClusterModel& cluster, Findings& findings) {
  std::set<std::string> names;
  for (const auto& rank : cluster.ranks) {
    if (!rank) continue;
    for (const EnvVariable& variable : rank->network.settings) names.insert(variable.name);
  }
  std::erase_if(names, mayDiffer);
  for (const std::string& name : names) {
    const auto valueOf = [&](const RankFacts& rank) -> std::string {
      for (const EnvVariable& variable : rank.network.settings) {
        const std::string_view value = trim(variable.value);
        if (variable.name == name && !value.empty()) return text("'{}'", name == "NCCL_NET" ? lowercase(value) : value);
      }
      return rank.network.known ? "unset" : "";
    };
    countValues(cluster, valueOf)
        .report(mustAgree(name) ? Grade::kError : Grade::kWarning, "setting-differs", name,
                "set it alike everywhere; mpirun passes on only what -x names, and nccl.conf may differ", findings);
  }
}

// A host with the commonest number of rails, and the greater of two that are as common.
size_t typicalHost(const ClusterModel& cluster) {
  std::map<size_t, size_t> hostsWith;
  for (const ClusterHost& host : cluster.hosts) hostsWith[host.ports.size()] += !host.ports.empty();
  const auto merit = [&](const ClusterHost& host) {
    return std::pair(hostsWith[host.ports.size()], host.ports.size());
  };
  return std::max_element(cluster.hosts.begin(), cluster.hosts.end(),
                          [&](const ClusterHost& a, const ClusterHost& b) { return merit(a) < merit(b); }) -
         cluster.hosts.begin();
}

void findMissingRails(const ClusterModel& cluster, Findings& findings) {
  const size_t typical = typicalHost(cluster);
  for (size_t index = 0; index < cluster.hosts.size(); ++index) {
    const ClusterHost& host = cluster.hosts[index];
    if (index == typical || host.ports.empty()) continue;  // it has said why
    const std::vector<PortPair> pairs = cluster.pairRails(typical, index);
    const auto& down = cluster.ranks[host.ranks.front()]->network.downPorts;
    Findings missing;
    for (const size_t port : cluster.hosts[typical].ports) {
      if (std::any_of(pairs.begin(), pairs.end(), [&](const PortPair& pair) { return pair[0] == port; })) continue;
      const Location model = cluster.locationOf(port);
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
        if (finding.code == "port-down") std::erase(finding.locations, Location{host.name, model.part});
      }
    }
    findings.adopt(missing, host.name);
  }
  std::erase_if(findings.all, [](const Finding& one) { return one.code == "port-down" && one.locations.empty(); });
}

void compareRails(const ClusterModel& cluster, Findings& findings) {
  struct RailValues {
    ValueCounts speed;
    ValueCounts mtu;
  };
  std::map<size_t, RailValues> planes;
  const std::vector<size_t> planeOf = cluster.planes();
  for (size_t port = 0; port < cluster.ports.size(); ++port) {
    const RailFacts& rail = cluster.ports[port].rail;
    planes[planeOf[port]].speed.count(rateText(rail.speedMbps * 1e6), cluster.locationOf(port));
    if (rail.mtu != 0) planes[planeOf[port]].mtu.count(std::to_string(rail.mtu), cluster.locationOf(port));
  }
  for (auto& [plane, counts] : planes) {
    counts.speed.report(Grade::kWarning, "rails-differ", "this rail's speed",
                        "check the slower port's cable, and the speed that its switch port has agreed to", findings);
    counts.mtu.report(Grade::kWarning, "rails-differ", "this rail's MTU",
                      "set one MTU on all hosts, which the switches must allow", findings);
  }
}

}  // namespace

void compareHosts(const ClusterModel& cluster, Findings& findings) {
  compareVersions(cluster, findings);
  compareSettings(cluster, findings);
  findMissingRails(cluster, findings);
  compareRails(cluster, findings);
}

}  // namespace braid::doctor
