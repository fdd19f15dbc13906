#include "cli/doctor/cluster.h"

#include <map>
#include <numeric>
#include <tuple>

#include "common/address.h"
#include "common/text.h"

namespace braid::doctor {
namespace {

Subnet subnetOfRail(const RailFacts& rail) {
  return {Address::parse(rail.address).value_or(Address{}), static_cast<uint8_t>(std::clamp(rail.prefix, 0, 128))};
}

Address networkOf(const RailFacts& rail) {
  Subnet subnet = subnetOfRail(rail);
  for (int bit = subnet.prefix; bit < 128; ++bit) subnet.address.bytes[bit / 8] &= ~(0x80 >> bit % 8);
  return subnet.address;
}

bool isSameRail(const RailFacts& a, const RailFacts& b) {
  return a.name == b.name && a.kind == b.kind && (a.isRdma() ? a.gidIndex == b.gidIndex : a.address == b.address);
}

}  // namespace

ClusterModel::ClusterModel(std::vector<std::optional<RankFacts>> byRank) : ranks(std::move(byRank)) {
  std::map<std::pair<std::string, std::string>, size_t> known;
  std::set<std::string> names;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (!ranks[rank]) continue;
    const RankFacts& facts = *ranks[rank];
    const auto [entry, isNew] = known.try_emplace({facts.host, facts.bootId}, hosts.size());
    if (isNew) hosts.push_back({names.insert(facts.host).second ? facts.host : text("{}#{}", facts.host, rank)});
    ClusterHost& host = hosts[entry->second];
    host.ranks.push_back(rank);
    for (const RailFacts& rail : facts.network.rails) {
      const auto isIt = [&](size_t port) { return isSameRail(ports[port].rail, rail); };
      if (std::any_of(host.ports.begin(), host.ports.end(), isIt)) continue;
      host.ports.push_back(ports.size());
      ports.push_back({entry->second, rank, rail});
    }
  }
  std::map<std::pair<std::string, Address>, std::set<size_t>> hostsIn;
  for (const HostPort& port : ports) hostsIn[{port.rail.kind, networkOf(port.rail)}].insert(port.host);
  for (const HostPort& port : ports)
    sharesSubnet_.push_back(hostsIn[{port.rail.kind, networkOf(port.rail)}].size() > 1);
}

std::vector<PortPair> ClusterModel::pairRails(size_t host, size_t other) const {
  // An address that both have, such as a container bridge's, leads neither to the other. Hosts that have all in common
  // are ranks on one machine.
  const auto isOnBoth = [&](size_t port) {
    const auto hasIt = [&](size_t one) { return ports[one].rail.address == ports[port].rail.address; };
    return std::ranges::any_of(hosts[host].ports, hasIt) && std::ranges::any_of(hosts[other].ports, hasIt);
  };
  const auto isForeign = [&](size_t port) { return !ports[port].rail.isRdma() && !isOnBoth(port); };
  const bool areApart = std::ranges::any_of(hosts[host].ports, isForeign);
  std::vector<std::tuple<bool, bool, PortPair>> candidates;
  for (const size_t mine : hosts[host].ports) {
    const RailFacts& a = ports[mine].rail;
    const Subnet near = subnetOfRail(a);
    for (const size_t theirs : hosts[other].ports) {
      const RailFacts& b = ports[theirs].rail;
      const Address far = subnetOfRail(b).address;
      if (a.kind != b.kind || near.address.isV4() != far.isV4()) continue;
      if (areApart && !a.isRdma() && (isOnBoth(mine) || isOnBoth(theirs))) continue;
      // Two hosts that each lack a different rail must not have their leftovers joined.
      const bool strangers = !near.contains(far) && a.name != b.name;
      if (strangers && sharesSubnet_[mine] && sharesSubnet_[theirs]) continue;
      candidates.emplace_back(!near.contains(far), a.name != b.name, PortPair{mine, theirs});
    }
  }
  std::sort(candidates.begin(), candidates.end());
  std::vector<PortPair> pairs;
  for (const auto& candidate : candidates) {
    const PortPair pair = std::get<PortPair>(candidate);
    const auto clashes = [&](const PortPair& taken) { return taken[0] == pair[0] || taken[1] == pair[1]; };
    if (std::none_of(pairs.begin(), pairs.end(), clashes)) pairs.push_back(pair);
  }
  return pairs;
}

std::vector<size_t> ClusterModel::planes() const {
  std::vector<size_t> parent(ports.size());
  std::iota(parent.begin(), parent.end(), 0);
  const auto root = [&](size_t port) {
    while (parent[port] != port) port = parent[port] = parent[parent[port]];
    return port;
  };
  for (const RailLink& link : links) {
    const auto [low, high] = std::minmax({root(link.ends[0]), root(link.ends[1])});
    parent[high] = low;
  }
  for (size_t port = 0; port < ports.size(); ++port) parent[port] = root(port);
  return parent;
}

size_t roundsFor(size_t hosts) { return hosts < 2 ? 0 : hosts - 1 + hosts % 2; }

// This is the round-robin tournament's circle method. Two hosts are paired if their numbers add up to the round, modulo
// the count of rounds. The one that would get itself gets the last host, if the count of hosts is even.
std::vector<std::array<size_t, 2>> pairsOfRound(size_t round, size_t hosts) {
  const size_t rounds = roundsFor(hosts);
  std::vector<std::array<size_t, 2>> pairs;
  for (size_t host = 0; host < rounds; ++host) {
    const size_t other = (round + rounds - host) % rounds;
    if (host < other) pairs.push_back({host, other});
    if (host == other && rounds < hosts) pairs.push_back({host, rounds});
  }
  return pairs;
}

}  // namespace braid::doctor
