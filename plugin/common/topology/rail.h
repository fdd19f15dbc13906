// What Braid knows of this host's ports.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "common/address.h"
#include "common/clock.h"

namespace braid {

enum class Link : uint8_t { kIp, kInfiniBand, kRoce };

// A local NIC port: an RDMA port or an IP interface.
struct Rail {
  bool isRdma() const { return link != Link::kIp; }
  double nominalBytesPerSecond() const { return speedMbps * 1e6 / 8; }

  Link link = Link::kIp;
  std::string name;    // "mlx5_0:1" or "eth0"
  std::string device;  // "mlx5_0" or "eth0"
  int port = 0;        // RDMA only
  int speedMbps = 0;
  std::string pciPath;       // empty for a virtual device
  bool dataDirect = false;   // it reaches GPU memory by a PCI function of its own, and `pciPath` is that one's
  bool startedDown = false;  // it had no link when the process started
  uint64_t guid = 0;
  int railId = -1;
  int planeId = -1;
};

// Whether an IP address shares its subnet with another interface of this host.
enum class Sharing : uint8_t {
  kAlone,
  kSeparate,  // it does, and each interface answers ARP only for itself
  kMixed,     // it does, and to send by this one against the kernel's routing would redirect other programs' traffic
};

// The local end of routes: an address on a rail.
struct Endpoint {
  size_t rail = 0;  // index among the host's rails
  Subnet subnet;    // the address, and the length of its prefix
  int gidIndex = 0;
  Sharing sharing = Sharing::kAlone;

  // From BRAID_ROUTES.
  bool named = false;
  std::optional<double> weight;
  std::optional<int> lanes;
};

// What a rail reports of its link, and the payload that it has carried.
struct RailStatus {
  alignas(64) std::atomic<uint64_t> sent{0};
  std::atomic<uint64_t> received{0};
  std::atomic<bool> up{true};
  std::atomic<bool> slow{false};     // against its peers
  std::atomic<uint32_t> changes{0};  // of its link, or of its addresses
  // Since when GPU memory has waited for a route by this rail, and when that was last so.
  std::atomic<Time> outageSince{};
  std::atomic<Time> outageSeenAt{};
  uint32_t index = 0;  // among the host's rails
};

}  // namespace braid
