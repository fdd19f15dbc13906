#include "handshake/differences.h"

#include <fmt/ranges.h>

#include <map>
#include <set>

namespace braid {
namespace {

using RailNames = std::set<std::string>;

// Far rails count too: where each GPU has one near NIC, a connection has one route however many ports are dead.
RailNames railsOfKind(const Introduction& host, bool rdma) {
  RailNames names;
  for (const EndpointInfo& endpoint : host.endpoints) {
    if ((endpoint.link != Link::kIp) == rdma) names.insert(endpoint.name);
  }
  return names;
}

// "1024 (mlx5_0:1, mlx5_1:1) and 4096 (mlx5_2:1) on h1"
std::string groupPorts(const Introduction& host, std::string (*traitOf)(const EndpointInfo&)) {
  std::map<std::string, RailNames> groups;
  for (const EndpointInfo& endpoint : host.endpoints) {
    if (endpoint.link != Link::kIp) groups[traitOf(endpoint)].insert(endpoint.name);
  }
  std::string list;
  for (const auto& group : groups)
    appendItem(list, text("{} ({})", group.first, fmt::join(group.second, ", ")), " and ");
  return text("{} on {}", list, host.host);
}

std::string mtuOf(const EndpointInfo& endpoint) { return std::to_string(128 << endpoint.mtu); }

std::string linkOf(const EndpointInfo& endpoint) {
  if (endpoint.link == Link::kInfiniBand) return "InfiniBand";
  return endpoint.subnet.address.isV4() ? "RoCE with IPv4" : "RoCE with IPv6";
}

}  // namespace

void warnOfRailCounts(const Introduction& mine, const Introduction& theirs, bool rdma, Log& log) {
  const RailNames here = railsOfKind(mine, rdma);
  const RailNames there = railsOfKind(theirs, rdma);
  if (here.size() == there.size()) return;
  log.warnOnce(
      text("{} has {} usable rails ({}) and {} has {} ({}); using what they have in common: look for a port that is "
           "down, or for a different {}",
           mine.host, here.size(), fmt::join(here, ", "), theirs.host, there.size(), fmt::join(there, ", "),
           rdma ? "NCCL_IB_HCA" : "NCCL_SOCKET_IFNAME"));
}

void warnOfMtus(const Introduction& mine, const Introduction& theirs, Log& log) {
  log.warnOnce(text("the MTU is {}, but {}; each route uses the smaller of its two: set them alike for full speed",
                    groupPorts(mine, mtuOf), groupPorts(theirs, mtuOf)));
}

std::string describeIncompatiblePorts(const Introduction& mine, const Introduction& theirs) {
  return text(
      "their RDMA ports have no link layer and address family in common: {}, but {}; check NCCL_IB_HCA and "
      "NCCL_IB_ADDR_FAMILY",
      groupPorts(mine, linkOf), groupPorts(theirs, linkOf));
}

}  // namespace braid
