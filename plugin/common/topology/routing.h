// What the kernel would do with a packet. Nothing here sends one.
#pragma once

#include "common/topology/interfaces.h"

namespace braid {

// Whether a socket that is bound to the address `source` alone would send by that device.
bool leavesBy(const std::string& device, const Address& source, const Address& destination);

// Whether it has a route once it is also bound to the device. Without one, Linux would ask for the destination by ARP.
bool hasRouteBy(const std::string& device, const Address& source, const Address& destination);

// `all` are this host's addresses.
Sharing sharingOf(const InterfaceAddress& one, std::span<const InterfaceAddress> all);

// What turns kMixed into kSeparate.
inline constexpr const char* kSharedSubnetFix =
    "give each interface a subnet of its own, or on every host run `sysctl net.ipv4.conf.all.arp_ignore=1 "
    "net.ipv4.conf.all.arp_announce=2 net.ipv4.conf.all.rp_filter=2`";

}  // namespace braid
