// Finding this host's RDMA ports.
#pragma once

#include <memory>
#include <vector>

#include "base/log.h"
#include "base/settings.h"
#include "topology/gid.h"
#include "verbs/nic.h"

namespace braid::verbs {

struct Port {
  std::shared_ptr<Nic> nic;
  Rail rail;
  ibv_port_attr attributes{};
  std::vector<Gid> gids;
};

// The active ports that NCCL_IB_HCA admits, in NCCL's order.
std::vector<Port> findPorts(const Library& library, const Settings& settings, const NcclSettings& nccl, Log& log);

// Whether a module such as nvidia-peermem lets plain registration reach GPU memory.
bool hasPeerMemory(const std::string& sysfsRoot);

}  // namespace braid::verbs
