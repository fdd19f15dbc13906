#include "virtual/topology.h"

namespace braid::sim {
namespace {

constexpr uint64_t kRocePort = 4791;
constexpr uint32_t kFlowLabelMask = 0xfffff;

// Linux gives a queue pair without a flow label one that is made from the numbers of both ends.
uint16_t sourcePort(uint32_t flowLabel, uint32_t fromQp, uint32_t toQp) {
  if (flowLabel == 0) {
    uint64_t product = uint64_t{fromQp} * toQp;
    product ^= product >> 20;
    product ^= product >> 40;
    flowLabel = product & kFlowLabelMask;
  }
  return ibv_flow_label_to_udp_sport(flowLabel);
}

uint64_t bitsOf(Address address) { return address.host << 8 | address.port; }

}  // namespace

Topology::Topology(World& world) : options_(world.options), leaves_(options_.leaves), spines_(options_.spines) {
  for (auto* tier : {&leaves_, &spines_}) {
    for (Switch& each : *tier) each = {world.random(), static_cast<int64_t>(options_.bufferBytes)};
  }
  for (int host = 0; host < options_.hosts; ++host) {
    for (int nic = 0; nic < options_.nicsPerHost; ++nic) {
      adapters_.emplace_back(world, *this);
      toNics_.emplace_back(world, &leaves_[options_.leafOf(host, nic)]);
    }
  }
  for (Switch& leaf : leaves_) {
    for (Switch& spine : spines_) {
      toSpines_.emplace_back(world, &leaf);
      toLeaves_.emplace_back(world, &spine);
    }
  }
}

bool Topology::has(NicId nic) const {
  return nic.host >= 0 && nic.host < options_.hosts && nic.nic >= 0 && nic.nic < options_.nicsPerHost;
}

size_t Topology::indexOf(NicId nic) const {
  require(has(nic), "the network has no such NIC");
  return nic.host * options_.nicsPerHost + nic.nic;
}

size_t Topology::indexOf(int leaf, int spine) const {
  require(leaf >= 0 && leaf < options_.leaves && spine >= 0 && spine < options_.spines, "the network has no such link");
  return leaf * options_.spines + spine;
}

Route Topology::route(const Path& path, uint32_t fromQp, uint32_t toQp, uint32_t flowLabel) {
  const NicId from = nicOf(path.local);
  const NicId to = nicOf(path.remote);
  const bool routable =
      options_.infiniBand || (path.type == IBV_GID_TYPE_ROCE_V2 && path.remote.kind == Address::Kind::kIpv4);
  if (!has(to) || (!routable && from.nic != to.nic)) return {};

  const int firstLeaf = options_.leafOf(from.host, from.nic);
  const int lastLeaf = options_.leafOf(to.host, to.nic);
  if (firstLeaf == lastLeaf) return {{&toNic(to)}, &adapter(to)};
  if (!routable || spines_.empty()) return {};

  const uint64_t header = bitsOf(path.local) << 48 | bitsOf(path.remote) << 32 |
                          uint64_t{sourcePort(flowLabel, fromQp, toQp)} << 16 | kRocePort;
  const int spine = static_cast<int>(scramble(header ^ leaves_[firstLeaf].hashSeed) % spines_.size());
  return {{&toSpine(firstLeaf, spine), &toLeaf(lastLeaf, spine), &toNic(to)}, &adapter(to)};
}

}  // namespace braid::sim
