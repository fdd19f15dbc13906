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

// Interfaces of one kind. A link-local address counts only if it may be `selfAssigned`.
struct Tier {
  bool admits(const InterfaceAddress& one) const {
    return test(one) && (selfAssigned || !one.subnet.address.isLinkLocal());
  }

  Test test;
  bool selfAssigned = true;
};

bool fitsFamily(const InterfaceAddress& one, const NcclSettings& nccl) {
  return nccl.socketFamily == AF_UNSPEC || one.subnet.address.family() == nccl.socketFamily;
}

// The first in NCCL's order that has an interface with a link.
Tier chooseTier(std::span<const InterfaceAddress> all, const NcclSettings& nccl) {
  if (!nccl.socketInterfaces.empty()) return {named(nccl.socketInterfaces)};
  const Test ordinary = named("^docker,lo,virbr");
  const Test besideRoot = [root = nccl.rootAddress](const InterfaceAddress& one) {
    return root && one.subnet.contains(*root);
  };
  for (const Tier& tier : std::initializer_list<Tier>{
           {named("ib"), false}, {besideRoot}, {ordinary, false}, {ordinary}, {named("docker")}, {named("lo")}}) {
    const auto works = [&](const auto& one) { return one.hasLink && fitsFamily(one, nccl) && tier.admits(one); };
    if (std::ranges::any_of(all, works)) return tier;
  }
  return {named("virbr")};
}

std::vector<InterfaceAddress> oneAddressEach(std::span<const InterfaceAddress> all, const NcclSettings& nccl,
                                             const Test& test) {
  std::vector<InterfaceAddress> chosen;
  for (const InterfaceAddress& one : all) {
    if (!fitsFamily(one, nccl) || !test(one)) continue;
    const auto same = std::ranges::find(chosen, one.interface, &InterfaceAddress::interface);
    if (same == chosen.end()) {
      chosen.push_back(one);
    } else if (same->subnet.address.isLinkLocal() && !one.subnet.address.isLinkLocal()) {
      *same = one;
    }
  }
  return chosen;
}

}  // namespace

std::vector<InterfaceAddress> listInterfaceAddresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) throwErrno("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  std::vector<InterfaceAddress> all;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr) continue;
    if (entry->ifa_addr->sa_family != AF_INET && entry->ifa_addr->sa_family != AF_INET6) continue;
    all.push_back({entry->ifa_name,
                   {Address::fromSocket(*entry->ifa_addr), prefixLength(*entry)},
                   (entry->ifa_flags & IFF_RUNNING) != 0});
  }
  return all;
}

std::vector<InterfaceAddress> selectInterfaces(std::span<const InterfaceAddress> all, const NcclSettings& nccl) {
  const Tier tier = chooseTier(all, nccl);
  return oneAddressEach(all, nccl, [&](const InterfaceAddress& one) { return one.hasLink && tier.admits(one); });
}

// Every interface has a link-local IPv6 address, so that is no sign that it leads to a peer.
std::vector<InterfaceAddress> selectFurtherInterfaces(std::span<const InterfaceAddress> all, const NcclSettings& nccl) {
  const Tier tier = chooseTier(all, nccl);
  const std::vector<InterfaceAddress> selected = selectInterfaces(all, nccl);
  return oneAddressEach(all, nccl, [&](const InterfaceAddress& one) {
    return tier.test(one) && !one.subnet.address.isV6LinkLocal() &&
           std::ranges::count(selected, one.interface, &InterfaceAddress::interface) == 0;
  });
}

Rail describeInterface(const std::string& name, const std::string& sysfsRoot) {
  const std::string device = deviceOf(name);
  const std::string entry = sysfsRoot + "/class/net/" + device;
  const int64_t speed = parseInteger(readLine(entry + "/speed").value_or("")).value_or(0);
  return {.link = Link::kIp,
          .name = name,
          .device = device,
          .speedMbps = speed > 0 && speed < 100'000'000 ? static_cast<int>(speed) : kUnknownSpeedMbps,
          .pciPath = pciPathOf(entry)};
}

}  // namespace braid
