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
};

// Every address of every interface that is up and attached.
std::vector<InterfaceAddress> listInterfaceAddresses();

// One address for each interface that NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY select, or that NCCL would without.
std::vector<InterfaceAddress> selectInterfaces(std::span<const InterfaceAddress> all, const NcclSettings& nccl);

Rail describeInterface(const std::string& name, const std::string& sysfsRoot);

}  // namespace braid
