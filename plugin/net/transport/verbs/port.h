// Finding this host's RDMA ports.
#pragma once

#include <memory>
#include <vector>

#include "common/log.h"
#include "common/settings.h"
#include "common/topology/gid.h"
#include "net/transport/verbs/nic.h"

namespace braid::verbs {

struct Port {
  std::shared_ptr<Nic> nic;
  Rail rail;
  ibv_port_attr attributes{};
  std::vector<Gid> gids;  // as they were at the start
  std::string sysfsEntry;
};

// The active ports that NCCL_IB_HCA admits, in NCCL's order.
std::vector<Port> findPorts(const Library& library, const Settings& settings, const NcclSettings& nccl, Log& log);

bool isActive(const Port& port);

// Where an address that began at `firstIndex` is in the GID table now, since a flap may move it. Throws if it is not.
int locateGid(const Port& port, int firstIndex, const Address& address);

// Whether a module such as nvidia-peermem lets plain registration reach GPU memory.
bool hasPeerMemory(const std::string& sysfsRoot);

}  // namespace braid::verbs
