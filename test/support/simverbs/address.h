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

// Where a RoCE port's addresses sit in its table.
struct GidLayout {
  // -1 takes the routable addresses away, and leaves the others where they are.
  void move(int slots) {
    require(slots >= -1 && slots <= kMaxGidOffset, "a GID table has from -1 to 28 empty slots");
    routable = slots >= 0;
    if (routable) emptySlots = slots;
  }
  bool operator==(const GidLayout&) const = default;

  uint8_t emptySlots = 0;
  bool routable = true;
};

// The addresses of one local port.
class AddressTable {
 public:
  AddressTable(const Config& config, uint8_t host, uint8_t port)
      : link_(config.ports[port].link),
        layout_{static_cast<uint8_t>(config.gidOffset)},
        host_(host),
        port_(port),
        hasForeign_(config.foreignGids) {}

  uint16_t lid() const;
  __be64 guid() const { return guidOf(port_); }
  __be64 guidOf(uint8_t port) const;
  void setLayout(GidLayout layout) { layout_ = layout; }
  // Empty for an unused slot.
  std::optional<ibv_gid_entry> gid(uint32_t index) const;
  // Whether the slot holds the address and the RoCE version that a path starts from.
  bool isSourceOf(uint32_t index, const Path& path) const;
  // Refuses what a kernel would. A well-formed address that no port could have resolves to nobody.
  Path resolve(const ibv_ah_attr& vector) const;

 private:
  Link link_;
  GidLayout layout_;
  uint8_t host_;
  uint8_t port_;
  bool hasForeign_;  // the empty slots hold the addresses of another network namespace
};

// Whether a port with this link layer has addresses of this kind.
bool answersTo(Link link, Address::Kind kind);

}  // namespace braid::sim
