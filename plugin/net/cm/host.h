#pragma once

#include <set>
#include <span>
#include <vector>

#include "common/settings.h"
#include "common/topology/interfaces.h"
#include "net/cm/pairing.h"
#include "net/route/rail_table.h"
#include "net/transport/verbs/port.h"

namespace braid {

// This host's rails and their addresses, as the settings select them. RDMA rails come first. Of each kind,
// those that NCCL would use come before the others, such as those that have no link yet.
class Host {
 public:
  Host(const Settings& itsSettings, const NcclSettings& itsNccl, Log& log);

  const Settings& settings;
  const NcclSettings& nccl;

  const std::vector<Rail>& rails() const { return rails_; }
  const std::vector<Endpoint>& endpoints() const { return endpoints_; }
  const std::vector<verbs::Port>& ports() const { return ports_; }
  const Rail& railOf(size_t endpoint) const { return rails_[endpoints_[endpoint].rail]; }
  const verbs::Port& portOf(size_t endpoint) const { return ports_[endpoints_[endpoint].rail]; }
  std::span<RailStatus> statuses() { return statuses_; }
  const RailStatus& statusOf(size_t endpoint) const { return statuses_[endpoints_[endpoint].rail]; }
  // Describes the rails to congestion control. So many `processes` on this host are taken to share them evenly.
  std::vector<RailTable::LocalRail> localRails(int processes);
  std::set<verbs::Nic*> nics() const;
  size_t rdmaRails() const { return ports_.size(); }
  bool hasActiveRdma() const { return !ports_.empty() && !ports_.front().rail.startedDown; }
  const std::string& whyNoRdma() const { return whyNoRdma_; }
  // These rails are the ones that NCCL sees: the active RDMA ports, or if there is none, the interfaces.
  std::span<const Rail> deviceRails() const;
  bool isOwn(const Address& address) const;
  // NCCL's bootstrap has the first interface that it selects, and no other.
  bool carriesBootstrap(const Endpoint& endpoint) const;
  // This is for an RDMA endpoint. It may block, and throws if the endpoint has lost its address.
  verbs::PortAddress locate(size_t endpoint) const;
  bool hasPeerMemory(size_t rail) const { return rail < rdmaRails() && hasPeerMemory_; }
  bool hasDmaBuf(size_t rail) const;
  // The PCI path and the GUID by which NCCL places a rail in its topology.
  std::pair<std::string, uint64_t> placeOf(size_t rail) const;
  bool hasGpuDirect(size_t rail) const { return hasPeerMemory(rail) || hasDmaBuf(rail); }

  // Every endpoint, in order, with its preference in a connection for which NCCL chose the rails `primary`.
  std::vector<EndpointInfo> describeEndpoints(std::span<const size_t> primary) const;

  std::string summary() const;
  // Names the interface of NCCL's bootstrap, and those that are no rails.
  std::string describeInterfaces() const;
  std::string byteCounts() const;

 private:
  std::vector<verbs::Port> findRdmaPorts(Log& log);
  void addRdmaRail(verbs::Port port, Log& log);
  void addIpRails();
  void addIpEndpoint(const InterfaceAddress& one, const NamedRoute* named);
  void addEndpoint(const Subnet& subnet, int gidIndex, const NamedRoute* named);
  void checkNamedRoutes(std::span<const verbs::Port> ports);
  Subnet subnetOf(Link link, const Address& gid) const;
  std::string gpuDirectSummary() const;
  void noteUnevenGpuDirect(Log& log) const;

  const std::vector<InterfaceAddress> interfaces_ = listInterfaceAddresses();
  const std::vector<InterfaceAddress> selected_ = selectInterfaces(interfaces_, nccl);
  std::vector<Rail> rails_;
  size_t ipDevices_ = 0;
  std::vector<verbs::Port> ports_;
  std::vector<Endpoint> endpoints_;
  std::vector<RailStatus> statuses_;
  std::string whyNoRdma_;
  bool hasPeerMemory_ = false;
};

}  // namespace braid
