// Which of two hosts' endpoints make routes. This is only a plan: a route's first lane shows whether it works.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/address.h"
#include "common/limits.h"
#include "common/topology/rail.h"

namespace braid {

// What an endpoint is to one connection.
enum class Preference : uint8_t {
  kPrimary,    // NCCL chose its rail
  kSecondary,  // it may carry data beside those
  kStandby,    // it may too, but is opened only when a primary route lags, or if nothing else works
  kLast,       // it is used only if nothing else reaches the peer
};

// An endpoint as one host describes it to the other.
struct EndpointInfo {
  std::string label() const { return name + " (" + subnet.address.toString() + ")"; }
  bool isRdma() const { return link != Link::kIp; }

  std::string name;
  Link link = Link::kIp;
  Subnet subnet;
  Preference preference = Preference::kPrimary;
  bool far = false;        // it must not touch GPU memory, as on another PCIe root port than the primary rail
  bool lesser = false;     // slower than the primary rail, or of another link layer, as a front-end NIC is
  bool down = false;       // its rail reports no link
  bool neverUp = false;    // nor has it ever, so it may have no cable
  bool bootstrap = false;  // NCCL's bootstrap has this address
  uint16_t port = 0;
  uint16_t devicePort = 0;  // in a shared subnet: where the streams that arrive on this interface are answered by it
  uint8_t mtu = 0;          // ibv_mtu
};

struct Pair {
  uint32_t local = 0;
  uint32_t remote = 0;

  auto operator<=>(const Pair&) const = default;  // NOLINT(modernize-use-nullptr)
};

// At most kMaxMainRoutes in all, the likeliest of each kind first.
struct Pairing {
  using Test = std::function<bool(Pair)>;

  // A pair that `hasFailed` is taken only where its endpoints have no other partner.
  static Pairing of(std::span<const EndpointInfo> local, std::span<const EndpointInfo> remote, bool rdma,
                    const Test& isPossible, const Test& hasFailed);

  // An endpoint is in only one of these three, except that two fused ports may face a single one.
  std::vector<Pair> regular;  // the primary rail's first; empty only if no pair is possible
  std::vector<Pair> standby;  // these could carry data beside those
  std::vector<Pair> spare;    // and these in their place
  // These join a primary endpoint with another's partner: for crossed cables, or if each host loses a different rail.
  std::vector<Pair> crossing;
};

}  // namespace braid
