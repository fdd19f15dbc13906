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

Cluster::Cluster(std::vector<std::optional<RankFacts>> byRank) : ranks(std::move(byRank)) {
  std::map<std::pair<std::string, std::string>, size_t> known;
  std::set<std::string> names;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (!ranks[rank]) continue;
    const RankFacts& facts = *ranks[rank];
    const auto [entry, isNew] = known.try_emplace({facts.host, facts.bootId}, hosts.size());
    if (isNew) hosts.push_back({names.insert(facts.host).second ? facts.host : text("{}#{}", facts.host, rank)});
    Machine& host = hosts[entry->second];
    host.ranks.push_back(rank);
    for (const RailFacts& rail : facts.network.rails) {
      const auto isIt = [&](size_t site) { return isSameRail(sites[site].rail, rail); };
      if (std::any_of(host.sites.begin(), host.sites.end(), isIt)) continue;
      host.sites.push_back(sites.size());
      sites.push_back({entry->second, rank, rail});
    }
  }
  std::map<std::pair<std::string, Address>, std::set<size_t>> hostsIn;
  for (const Site& site : sites) hostsIn[{site.rail.kind, networkOf(site.rail)}].insert(site.host);
  for (const Site& site : sites) sharesSubnet_.push_back(hostsIn[{site.rail.kind, networkOf(site.rail)}].size() > 1);
}

std::vector<SitePair> Cluster::pairRails(size_t host, size_t other) const {
  std::vector<std::tuple<bool, bool, SitePair>> candidates;
  for (const size_t mine : hosts[host].sites) {
    const RailFacts& a = sites[mine].rail;
    const Subnet near = subnetOfRail(a);
    for (const size_t theirs : hosts[other].sites) {
      const RailFacts& b = sites[theirs].rail;
      const Address far = subnetOfRail(b).address;
      if (a.kind != b.kind || near.address.isV4() != far.isV4()) continue;
      // Two hosts that each lack a different rail must not have their leftovers joined.
      const bool strangers = !near.contains(far) && a.name != b.name;
      if (strangers && sharesSubnet_[mine] && sharesSubnet_[theirs]) continue;
      candidates.emplace_back(!near.contains(far), a.name != b.name, SitePair{mine, theirs});
    }
  }
  std::sort(candidates.begin(), candidates.end());
  std::vector<SitePair> pairs;
  for (const auto& candidate : candidates) {
    const SitePair pair = std::get<SitePair>(candidate);
    const auto clashes = [&](const SitePair& taken) { return taken[0] == pair[0] || taken[1] == pair[1]; };
    if (std::none_of(pairs.begin(), pairs.end(), clashes)) pairs.push_back(pair);
  }
  return pairs;
}

std::vector<size_t> Cluster::planes() const {
  std::vector<size_t> parent(sites.size());
  std::iota(parent.begin(), parent.end(), 0);
  const auto root = [&](size_t site) {
    while (parent[site] != site) site = parent[site] = parent[parent[site]];
    return site;
  };
  for (const RailLink& link : links) {
    const auto [low, high] = std::minmax({root(link.ends[0]), root(link.ends[1])});
    parent[high] = low;
  }
  for (size_t site = 0; site < sites.size(); ++site) parent[site] = root(site);
  return parent;
}

size_t roundsFor(size_t hosts) { return hosts < 2 ? 0 : hosts - 1 + hosts % 2; }

// Hosts sit round a table, and those whose seats add up to the round meet. The one who would meet itself takes the
// host that has no seat, if their number is even.
std::vector<std::array<size_t, 2>> meetingsOf(size_t round, size_t hosts) {
  const size_t seats = roundsFor(hosts);
  std::vector<std::array<size_t, 2>> meetings;
  for (size_t host = 0; host < seats; ++host) {
    const size_t other = (round + seats - host) % seats;
    if (host < other) meetings.push_back({host, other});
    if (host == other && seats < hosts) meetings.push_back({host, seats});
  }
  return meetings;
}

}  // namespace braid::doctor
