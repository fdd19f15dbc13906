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
  int numaNode = -1;
};

// How a port is reached.
struct PortAddress {
  Address gid;
  uint16_t lid = 0;
  uint8_t mtu = IBV_MTU_1024;
  uint8_t gidIndex = 0;
};

// The ports that NCCL_IB_HCA admits: the active ones in NCCL's order, and then the others.
std::vector<Port> findPorts(Library library, const Settings& settings, const NcclSettings& nccl, Log& log);

bool isActive(const Port& port);

// An endpoint's address as it is now. A flap may move a GID in its table, and the subnet manager or the administrator
// may give a port another. The port is asked for its LID only if it `hasChanged`. Throws if it has no address.
PortAddress locate(const Port& port, const Endpoint& endpoint, bool hasChanged, const NcclSettings& nccl);

// Whether a module such as nvidia-peermem lets plain registration reach GPU memory.
bool hasPeerMemory(const std::string& sysfsRoot);

}  // namespace braid::verbs
