// Where a NIC sits on PCIe, from its resolved sysfs path.
#pragma once

#include <string>
#include <string_view>

namespace braid {

// The PCI function behind a sysfs class entry such as /sys/class/net/eth0. Empty if there is none.
std::string pciPathOf(const std::string& classEntry);

// Whether two NICs share a root port, that is a card or a PCIe switch. Every GPU then reaches both through the root
// complex or neither, so NCCL's decisions on GPUDirect and flushing hold for both. Virtual NICs are near each other.
bool isNear(std::string_view pciPath, std::string_view otherPciPath);

// The path of the card's first function. NCCL tells the ports of one card by this path being equal.
std::string cardPath(std::string pciPath, bool mergeVirtualFunctions);

}  // namespace braid
