#include "handshake/lane_counts.h"

namespace braid {
namespace {

// Two queue pairs take two paths through a fabric, and both ports of a bond. One stream is limited by the cores at its
// ends, and in clouds by a cap on each flow.
constexpr uint32_t kQueuePairsPerRoute = 2;
constexpr size_t kStreamsPerConnection = 4;

}  // namespace

bool isUsable(const EndpointInfo& endpoint, bool rdma) {
  return (endpoint.link != Link::kIp) == rdma && endpoint.role <= Role::kBorrowed;
}

size_t countUsable(const Introduction& host, bool rdma) {
  return std::count_if(host.endpoints.begin(), host.endpoints.end(),
                       [&](const EndpointInfo& endpoint) { return isUsable(endpoint, rdma); });
}

std::optional<uint32_t> lanesSet(Services& services, size_t endpoint) {
  if (const auto lanes = services.host.endpoints()[endpoint].lanes) return lanes;
  if (services.settings.lanes) return services.settings.lanes;
  const int asked = services.nccl.queuePairs;
  if (asked == 0 || !services.host.railOf(endpoint).isRdma()) return std::nullopt;
  if (asked > static_cast<int>(kMaxLanesPerRoute)) {
    services.log.warnOnce(text("NCCL_IB_QPS_PER_CONNECTION={} is cut to {}", asked, kMaxLanesPerRoute));
  }
  return std::min<uint32_t>(asked, kMaxLanesPerRoute);
}

uint32_t lanesWanted(Services& services, size_t endpoint, size_t routes) {
  const bool rdma = services.host.railOf(endpoint).isRdma();
  return lanesSet(services, endpoint)
      .value_or(rdma ? kQueuePairsPerRoute : std::max<size_t>(1, kStreamsPerConnection / routes));
}

void wishForLanes(Services& services, Introduction& mine) {
  for (const bool rdma : {true, false}) {
    const size_t routes = std::min<size_t>(countUsable(mine, rdma), kMaxMainRoutes);
    uint32_t lanes = 0;
    for (size_t endpoint = 0; endpoint < mine.endpoints.size(); ++endpoint) {
      if (!isUsable(mine.endpoints[endpoint], rdma)) continue;
      lanes += lanesWanted(services, endpoint, routes);
      mine.lanesWereSet |= lanesSet(services, endpoint).has_value();
    }
    mine.extraLanes = std::max(mine.extraLanes, std::clamp(lanes, 1U, kMaxLanes) - 1);
  }
}

}  // namespace braid
