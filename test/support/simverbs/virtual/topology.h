#pragma once

#include "virtual/adapter.h"

namespace braid::sim {

// NICs, leaves and spines, and the ways between them.
class Topology {
 public:
  explicit Topology(World& world);

  bool has(NicId nic) const;
  Adapter& adapter(NicId nic) { return adapters_[indexOf(nic)]; }
  Port& toNic(NicId nic) { return toNics_[indexOf(nic)]; }
  Port& toSpine(int leaf, int spine) { return toSpines_[indexOf(leaf, spine)]; }
  const Port& toSpine(int leaf, int spine) const { return toSpines_[indexOf(leaf, spine)]; }
  Port& toLeaf(int leaf, int spine) { return toLeaves_[indexOf(leaf, spine)]; }

  // The way that a queue pair's packets take. It has no destination if there is none.
  Route route(const Path& path, uint32_t fromQp, uint32_t toQp, uint32_t flowLabel);

 private:
  size_t indexOf(NicId nic) const;
  size_t indexOf(int leaf, int spine) const;

  const NetworkOptions& options_;
  std::vector<Switch> leaves_;
  std::vector<Switch> spines_;
  std::deque<Adapter> adapters_;
  std::deque<Port> toNics_;
  std::deque<Port> toSpines_;
  std::deque<Port> toLeaves_;
};

// Addresses number hosts from 1.
inline NicId nicOf(Address address) { return {address.host - 1, address.port}; }
inline Address addressOf(NicId nic) { return {static_cast<uint8_t>(nic.host + 1), static_cast<uint8_t>(nic.nic)}; }

}  // namespace braid::sim
