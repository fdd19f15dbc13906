// By which interface a stream may leave.
//
// A stream that leaves against the kernel's routing makes this host send ARP where no other program would. With two
// interfaces in one subnet, the peer then sends the other programs' packets to the wrong one. So Braid goes the
// kernel's way, and binds to another interface only where the kernel has a route by it, and ARP keeps the two apart.
#pragma once

#include "net/cm/host.h"
#include "net/transport/tcp/socket.h"

namespace braid {

struct StreamPath {
  tcp::LocalEnd local;
  SocketAddress peer;
};

// The kernel chooses the source address and the way, as for NCCL's own sockets.
StreamPath kernelsPath(const Host& host, const SocketAddress& peer);

// The ways to a peer that listens at these addresses: the kernel's first, and then those by the other interfaces of a
// shared subnet, since the kernel keeps to one that has lost its cable.
std::vector<StreamPath> pathsTo(const Host& host, std::vector<SocketAddress> addresses);

// Returns nothing if a stream may go from that endpoint to that address. `peerIsLocal`: in this network namespace.
std::optional<std::string> whyNoPath(const Host& host, size_t endpoint, const Address& remote, bool peerIsLocal);
StreamPath pathFrom(const Host& host, size_t endpoint, const EndpointInfo& remote);

}  // namespace braid
