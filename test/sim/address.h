// The fabric's addressing plan. LIDs and GIDs spell out a host and a port, so nothing has to be looked up.
#pragma once

#include "config.h"

namespace braid::sim {

constexpr int kMaxHosts = 250;

// One address of one port. Host 0 is nobody.
struct Address {
  enum class Kind : uint8_t { kLid, kLinkLocal, kIpv4, kIpv6 };

  uint8_t host = 0;
  uint8_t port = 0;
  Kind kind = Kind::kLid;

  bool operator==(const Address&) const = default;
};

// What an address vector comes to.
struct Path {
  Address local;
  Address remote;
  ibv_gid_type type = IBV_GID_TYPE_IB;

  Path reversed() const { return {remote, local, type}; }
  bool operator==(const Path&) const = default;
};

// The addresses of one local port.
class AddressTable {
 public:
  AddressTable(const Config& config, uint8_t host, uint8_t port)
      : link_(config.ports[port].link), gidOffset_(config.gidOffset), host_(host), port_(port) {}

  uint16_t lid() const;
  __be64 guid() const;
  // Empty for an unused slot.
  std::optional<ibv_gid_entry> gid(uint32_t index) const;
  // Refuses what a kernel would. A well-formed address that no port could have resolves to nobody.
  Path resolve(const ibv_ah_attr& vector) const;

 private:
  Link link_;
  uint32_t gidOffset_;
  uint8_t host_;
  uint8_t port_;
};

// Whether a port with this link layer has addresses of this kind.
bool answersTo(Link link, Address::Kind kind);

}  // namespace braid::sim
