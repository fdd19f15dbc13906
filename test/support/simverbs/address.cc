#include "address.h"

namespace braid::sim {
namespace {

constexpr uint8_t kFirstIpv4Subnet = 200;

ibv_gid toGid(Address address) {
  const uint8_t host = address.host;
  const uint8_t port = address.port;
  const uint8_t subnet = kFirstIpv4Subnet + port;
  if (address.kind == Address::Kind::kIpv4) return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, subnet, 0, host}};
  if (address.kind == Address::Kind::kIpv6) return {{0xfd, 0, 0, 5, 0, 0, 0, port, 0, 0, 0, 0, 0, 0, 0, host}};
  return {{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 5, 0, port, 0, host}};
}

bool isGidOf(const ibv_gid& gid, Address address) { return std::memcmp(gid.raw, toGid(address).raw, sizeof gid) == 0; }

bool isIpv4(const ibv_gid& gid) { return std::memcmp(gid.raw, toGid({0, 0, Address::Kind::kIpv4}).raw, 12) == 0; }

Address checked(int host, int port, Address::Kind kind) {
  if (host > kMaxHosts || port < 0 || port >= kMaxPorts) return {};
  return {static_cast<uint8_t>(host), static_cast<uint8_t>(port), kind};
}

Address fromGid(const ibv_gid& gid) {
  const uint8_t host = gid.raw[15];
  for (const Address guess :
       {checked(host, gid.raw[13] - kFirstIpv4Subnet, Address::Kind::kIpv4),
        checked(host, gid.raw[7], Address::Kind::kIpv6), checked(host, gid.raw[13], Address::Kind::kLinkLocal)}) {
    if (isGidOf(gid, guess)) return guess;
  }
  return {};
}

}  // namespace

uint16_t AddressTable::lid() const { return link_ == Link::kInfiniBand ? host_ * kMaxPorts + port_ : 0; }

__be64 AddressTable::guidOf(uint8_t port) const {
  return toGid({host_, port, Address::Kind::kLinkLocal}).global.interface_id;
}

std::optional<ibv_gid_entry> AddressTable::gid(uint32_t index) const {
  const auto entry = [&](Address::Kind kind, ibv_gid_type type) {
    return ibv_gid_entry{toGid({host_, port_, kind}), index, 1, type, 0};
  };
  if (link_ == Link::kInfiniBand) {
    return index == 0 ? std::optional(entry(Address::Kind::kLinkLocal, IBV_GID_TYPE_IB)) : std::nullopt;
  }
  if (hasForeign_ && index < layout_.emptySlots)
    return ibv_gid_entry{toGid({0, port_, Address::Kind::kIpv4}), index, 1, IBV_GID_TYPE_ROCE_V2, 0};
  const uint32_t slot = index - layout_.emptySlots;
  if (slot >= (layout_.routable ? 4 : 2)) return std::nullopt;
  const Address::Kind routable = link_ == Link::kRoceIpv4 ? Address::Kind::kIpv4 : Address::Kind::kIpv6;
  return entry(slot < 2 ? Address::Kind::kLinkLocal : routable,
               slot % 2 == 0 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2);
}

bool AddressTable::isSourceOf(uint32_t index, const Path& path) const {
  const std::optional<ibv_gid_entry> entry = gid(index);
  return entry && isGidOf(entry->gid, path.local) && entry->gid_type == path.type;
}

Path AddressTable::resolve(const ibv_ah_attr& vector) const {
  require(vector.port_num == 1, "ah_attr.port_num must be 1");
  require(vector.sl < 16, "ah_attr.sl must be below 16");
  require(!vector.is_global || vector.grh.flow_label < 1U << 20, "ah_attr.grh.flow_label has more than 20 bits");
  const std::optional<ibv_gid_entry> source = gid(vector.grh.sgid_index);
  require(!vector.is_global || source.has_value(), "ah_attr.grh.sgid_index names an empty slot", ENODATA);

  if (link_ == Link::kInfiniBand) {
    const Address remote = checked(vector.dlid / kMaxPorts, vector.dlid % kMaxPorts, Address::Kind::kLid);
    const bool agree = !vector.is_global || isGidOf(vector.grh.dgid, remote);
    return {{host_, port_, Address::Kind::kLid}, agree ? remote : Address{}, IBV_GID_TYPE_IB};
  }
  require(vector.is_global, "RoCE needs ah_attr.is_global");
  require(vector.grh.sgid_index >= layout_.emptySlots, "the GID is another network namespace's", ENODEV);
  require(isIpv4(source->gid) == isIpv4(vector.grh.dgid), "the source and destination GIDs differ in address family");
  return {fromGid(source->gid), fromGid(vector.grh.dgid), static_cast<ibv_gid_type>(source->gid_type)};
}

bool answersTo(Link link, Address::Kind kind) {
  if (link == Link::kInfiniBand) return kind == Address::Kind::kLid;
  return kind == Address::Kind::kLinkLocal ||
         kind == (link == Link::kRoceIpv4 ? Address::Kind::kIpv4 : Address::Kind::kIpv6);
}

}  // namespace braid::sim
