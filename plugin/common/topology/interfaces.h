// This host's IP interfaces, and NCCL's choice among them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/address.h"
#include "common/nccl_settings.h"
#include "common/topology/rail.h"

namespace braid {

struct InterfaceAddress {
  std::string interface;
  Subnet subnet;
  bool hasLink = true;
};

// "eth0:1" is a label on eth0.
inline std::string deviceOf(const std::string& interface) { return interface.substr(0, interface.find(':')); }

// Every address of every interface.
std::vector<InterfaceAddress> listInterfaceAddresses();

// One address for each interface that NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY select, or that NCCL would without.
std::vector<InterfaceAddress> selectInterfaces(std::span<const InterfaceAddress> all, const NcclSettings& nccl);
// The same for those that only Braid adds: they would be selected, but have no link yet, or a self-assigned address.
std::vector<InterfaceAddress> selectFurtherInterfaces(std::span<const InterfaceAddress> all, const NcclSettings& nccl);

Rail describeInterface(const std::string& name, const std::string& sysfsRoot);

}  // namespace braid
