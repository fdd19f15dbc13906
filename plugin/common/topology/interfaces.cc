#include "common/topology/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <functional>
#include <memory>

#include "common/error.h"
#include "common/system.h"
#include "common/topology/name_filter.h"
#include "common/topology/pci.h"

namespace braid {
namespace {

constexpr int kUnknownSpeedMbps = 10'000;

using Test = std::function<bool(const InterfaceAddress&)>;

uint8_t prefixLength(const ifaddrs& entry) {
  if (entry.ifa_netmask == nullptr) return 128;
  Address mask = Address::fromSocket(*entry.ifa_netmask);
  if (entry.ifa_addr->sa_family == AF_INET) std::fill_n(mask.bytes.begin(), Address::kV4Prefix / 8, 0xff);
  Address ones;
  ones.bytes.fill(0xff);
  return static_cast<uint8_t>(mask.commonPrefix(ones));
}

Test named(std::string_view list) {
  return [filter = NameFilter(list)](const InterfaceAddress& one) { return filter.admit(one.interface).has_value(); };
}

Test routable(const Test& test) {
  return [test](const InterfaceAddress& one) { return !one.subnet.address.isLinkLocal() && test(one); };
}

// The first test that any interface passes decides.
std::vector<Test> preferences(const NcclSettings& nccl) {
  if (!nccl.socketInterfaces.empty()) return {named(nccl.socketInterfaces)};
  const Test ordinary = named("^docker,lo,virbr");
  const Test besideRoot = [root = nccl.rootAddress](const InterfaceAddress& one) {
    return root && one.subnet.contains(*root);
  };
  return {routable(named("ib")), besideRoot,  routable(ordinary), ordinary,
          named("docker"),       named("lo"), named("virbr")};
}

}  // namespace

std::vector<InterfaceAddress> listInterfaceAddresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) throwErrno("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  std::vector<InterfaceAddress> all;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_RUNNING) == 0) continue;
    if (entry->ifa_addr->sa_family != AF_INET && entry->ifa_addr->sa_family != AF_INET6) continue;
    all.push_back({entry->ifa_name, {Address::fromSocket(*entry->ifa_addr), prefixLength(*entry)}});
  }
  return all;
}

std::vector<InterfaceAddress> selectInterfaces(std::span<const InterfaceAddress> all, const NcclSettings& nccl) {
  std::vector<InterfaceAddress> chosen;
  for (const Test& test : preferences(nccl)) {
    for (const InterfaceAddress& one : all) {
      if (nccl.socketFamily != AF_UNSPEC && one.subnet.address.family() != nccl.socketFamily) continue;
      if (!test(one)) continue;
      const auto same = std::find_if(chosen.begin(), chosen.end(),
                                     [&](const InterfaceAddress& other) { return other.interface == one.interface; });
      if (same == chosen.end()) {
        chosen.push_back(one);
      } else if (same->subnet.address.isLinkLocal() && !one.subnet.address.isLinkLocal()) {
        *same = one;
      }
    }
    if (!chosen.empty()) break;
  }
  return chosen;
}

Rail describeInterface(const std::string& name, const std::string& sysfsRoot) {
  const std::string device = name.substr(0, name.find(':'));  // eth0:1 is a label on eth0
  const std::string entry = sysfsRoot + "/class/net/" + device;
  const int64_t speed = parseInteger(readLine(entry + "/speed").value_or("")).value_or(0);
  return {.link = Link::kIp,
          .name = name,
          .device = device,
          .speedMbps = speed > 0 && speed < 100'000'000 ? static_cast<int>(speed) : kUnknownSpeedMbps,
          .pciPath = pciPathOf(entry)};
}

}  // namespace braid
