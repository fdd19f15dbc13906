#include "common/topology/routing.h"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "common/codec.h"
#include "common/descriptor.h"
#include "common/system.h"

namespace braid {
namespace {

// In a multipath route, which names no one device.
constexpr uint32_t kSeveralDevices = UINT32_MAX;

std::vector<std::byte> routeRequest(std::optional<Address> source, const Address& destination, uint32_t device) {
  const uint8_t bytes = destination.isV4() ? 4 : 16;
  const auto bits = static_cast<uint8_t>(8 * bytes);
  codec::Writer request;
  request.put(nlmsghdr{.nlmsg_type = RTM_GETROUTE, .nlmsg_flags = NLM_F_REQUEST});
  request.put(rtmsg{.rtm_family = static_cast<uint8_t>(destination.family()),
                    .rtm_dst_len = bits,
                    .rtm_src_len = source ? bits : uint8_t{0},
                    .rtm_flags = device != 0 ? RTM_F_FIB_MATCH : 0U});
  const auto putAddress = [&](uint16_t type, const Address& address) {
    request.put(rtattr{static_cast<uint16_t>(RTA_LENGTH(bytes)), type});
    for (const uint8_t byte : std::span(address.bytes).last(bytes)) request.put(byte);
  };
  putAddress(RTA_DST, destination);
  if (source) putAddress(RTA_SRC, *source);
  request.put(rtattr{RTA_LENGTH(sizeof device), RTA_OIF});
  request.put(device);
  std::vector<std::byte> message = request.bytes();
  const auto length = static_cast<uint32_t>(message.size());
  std::memcpy(message.data(), &length, sizeof length);
  return message;
}

// As `ip route get`. Returns the index of the route's device, or 0 if there is no route. `device` may be 0 for any.
uint32_t lookUp(std::optional<Address> source, const Address& destination, uint32_t device) {
  const Descriptor kernel(::socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));
  const std::vector<std::byte> request = routeRequest(source, destination, device);
  struct {
    nlmsghdr head;
    rtmsg route;
    std::array<std::byte, 4096> attributes;
  } reply{};
  if (::write(kernel.get(), request.data(), request.size()) < 0) return 0;
  ssize_t left = ::read(kernel.get(), &reply, sizeof reply) - static_cast<ssize_t>(NLMSG_SPACE(sizeof(rtmsg)));
  if (left < 0 || reply.head.nlmsg_type != RTM_NEWROUTE) return 0;
  for (auto* field = reinterpret_cast<rtattr*>(&reply.attributes); RTA_OK(field, left); field = RTA_NEXT(field, left)) {
    if (field->rta_type == RTA_OIF) return *static_cast<const uint32_t*>(RTA_DATA(field));
  }
  return kSeveralDevices;
}

// The kernel goes by the larger of the interface's value and that for all.
int64_t ipv4Setting(const std::string& device, const char* name) {
  const auto valueFor = [&](const std::string& scope) {
    return parseInteger(readLine(text("/proc/sys/net/ipv4/conf/{}/{}", scope, name)).value_or("")).value_or(0);
  };
  return std::max(valueFor("all"), valueFor(device));
}

// By default Linux answers ARP for all its addresses on every interface, and gives any of them as its own. With a
// strict reverse path filter, it drops what comes by the second interface.
bool keepsToItself(const std::string& device) {
  const int64_t ignore = ipv4Setting(device, "arp_ignore");
  return (ignore == 1 || ignore == 2) && ipv4Setting(device, "arp_announce") == 2 &&
         ipv4Setting(device, "rp_filter") != 1;
}

}  // namespace

bool leavesBy(const std::string& device, const Address& source, const Address& destination) {
  const uint32_t index = ::if_nametoindex(device.c_str());
  return index != 0 && lookUp(source, destination, 0) == index;
}

// Given a source, IPv6 takes the device only as a wish.
bool hasRouteBy(const std::string& device, const Address& source, const Address& destination) {
  const uint32_t index = ::if_nametoindex(device.c_str());
  const auto fits = [&](uint32_t found) { return found == index || found == kSeveralDevices; };
  return index != 0 && (fits(lookUp(source, destination, index)) || fits(lookUp(std::nullopt, destination, index)));
}

// IPv6's neighbour discovery always keeps to one interface.
Sharing sharingOf(const InterfaceAddress& one, std::span<const InterfaceAddress> all) {
  const std::string device = deviceOf(one.interface);
  Sharing sharing = Sharing::kAlone;
  for (const auto& [interface, subnet, hasLink] : all) {
    const bool overlaps = subnet.contains(one.subnet.address) || one.subnet.contains(subnet.address);
    if (!overlaps || subnet.prefix == 128 || deviceOf(interface) == device) continue;
    if (subnet.address.isV4() && !(keepsToItself(device) && keepsToItself(deviceOf(interface)))) return Sharing::kMixed;
    sharing = Sharing::kSeparate;
  }
  return sharing;
}

}  // namespace braid
