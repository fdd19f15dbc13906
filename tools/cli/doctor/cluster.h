// The hosts of a job, their rails, and the links between those. Pure.
#pragma once

#include <array>
#include <optional>
#include <set>

#include "cli/doctor/facts.h"

namespace braid::doctor {

// One rail of one host.
struct HostPort {
  size_t host = 0;
  size_t rank = 0;  // the first there that has it
  RailFacts rail;
  std::string unusable;  // why the engine cannot start on it
};

struct ClusterHost {
  std::string name;
  std::vector<size_t> ranks;
  std::vector<size_t> ports;
};

using PortPair = std::array<size_t, 2>;

struct RailLink {
  enum LinkState { kUnchecked, kWorks, kDead };

  double slowerRate() const { return std::min(rates[0], rates[1]); }

  PortPair ends{};
  LinkState state = kUnchecked;
  std::array<double, 2> rates{};  // the best bits per second from each end
  double firstRate = 0;           // the better direction's at the first success, with its rails all busy
  int attempts = 0;
  std::string cause;

  // These are set by markSlowLinks.
  double expectedRate = 0;
  bool slow = false;
};

struct ClusterModel {
  // Ranks of one host become one entry, with the rails of all. A rank with no facts is left out.
  explicit ClusterModel(std::vector<std::optional<RankFacts>> byRank);

  Location locationOf(size_t port) const { return {hosts[ports[port].host].name, ports[port].rail.name}; }

  // Which of two hosts' rails face each other: by subnet, then by name, then in order.
  std::vector<PortPair> pairRails(size_t host, size_t other) const;

  // For each port, the lowest one that a path of links joins it to. So it names a rail of the whole cluster.
  std::vector<size_t> planes() const;

  std::vector<std::optional<RankFacts>> ranks;
  std::vector<ClusterHost> hosts;
  std::vector<HostPort> ports;
  std::vector<RailLink> links;

 private:
  std::vector<bool> sharesSubnet_;  // for each port: with one of another host
};

// In so many rounds each host meets every other once, and no two at a time.
size_t roundsFor(size_t hosts);
std::vector<std::array<size_t, 2>> pairsOfRound(size_t round, size_t hosts);

}  // namespace braid::doctor
