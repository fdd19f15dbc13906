#include "net/cm/paths.h"

#include <algorithm>

#include "common/topology/routing.h"

namespace braid {
namespace {

constexpr size_t kMostPaths = 32;

}  // namespace

// The interface is only the scope of a link-local address.
StreamPath kernelsPath(const Host& host, const SocketAddress& peer) {
  for (const Endpoint& endpoint : host.endpoints()) {
    const Rail& rail = host.rails()[endpoint.rail];
    if (!rail.isRdma() && endpoint.subnet.contains(peer.address)) return {{rail.device}, peer};
  }
  return {{host.rails()[host.rdmaRails()].device}, peer};
}

std::vector<StreamPath> pathsTo(const Host& host, std::vector<SocketAddress> addresses) {
  // Every host may have a container bridge with one and the same address.
  const auto isOwn = [&](const SocketAddress& peer) { return host.isOwn(peer.address); };
  if (!std::ranges::all_of(addresses, isOwn)) std::erase_if(addresses, isOwn);

  std::vector<StreamPath> paths;
  paths.reserve(addresses.size());
  for (const SocketAddress& peer : addresses) paths.push_back(kernelsPath(host, peer));
  for (const SocketAddress& peer : addresses) {
    for (const Endpoint& endpoint : host.endpoints()) {
      if (endpoint.sharing == Sharing::kSeparate && endpoint.subnet.contains(peer.address))
        paths.push_back({{host.rails()[endpoint.rail].device, endpoint.subnet.address}, peer});
    }
  }
  paths.resize(std::min(paths.size(), kMostPaths));
  return paths;
}

std::optional<std::string> whyNoPath(const Host& host, size_t endpoint, const Address& remote, bool peerIsLocal) {
  const Endpoint& local = host.endpoints()[endpoint];
  const std::string& device = host.railOf(endpoint).device;
  const bool onLink = local.subnet.contains(remote);
  if (!peerIsLocal && host.isOwn(remote))
    return text("the peer's address {} is also this host's own", remote.toString());
  if (!peerIsLocal && local.sharing == Sharing::kMixed) {
    if (leavesBy(device, local.subnet.address, remote)) return std::nullopt;
    return text("it shares its subnet with another interface, by which the kernel sends; to use both, {}",
                kSharedSubnetFix);
  }
  if (onLink || (!peerIsLocal && hasRouteBy(device, local.subnet.address, remote))) return std::nullopt;
  return "the kernel has no route to the peer by it";
}

StreamPath pathFrom(const Host& host, size_t endpoint, const EndpointInfo& remote) {
  const Subnet& local = host.endpoints()[endpoint].subnet;
  const bool byDevice = remote.devicePort != 0 && local.contains(remote.subnet.address);
  return {{host.railOf(endpoint).device, local.address},
          {remote.subnet.address, byDevice ? remote.devicePort : remote.port}};
}

}  // namespace braid
