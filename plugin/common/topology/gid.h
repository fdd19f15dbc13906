// Which of a port's GIDs to use.
#pragma once

#include <optional>
#include <span>

#include "common/address.h"
#include "common/nccl_settings.h"
#include "common/topology/rail.h"

namespace braid {

// A slot of the GID table that holds an address.
struct Gid {
  int index = 0;
  Address address;
  int roceVersion = 0;   // 0 if unknown, or on InfiniBand
  bool visible = false;  // an interface in this network namespace has the address
};

// The LID by which other InfiniBand subnets reach this GID; 0 if it has none.
uint16_t floatingLid(const Address& gid);

std::optional<Gid> chooseGid(Link link, std::span<const Gid> table, const NcclSettings& nccl);

}  // namespace braid
