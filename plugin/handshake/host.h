#pragma once

#include <deque>
#include <set>
#include <span>
#include <vector>

#include "common/settings.h"
#include "common/topology/interfaces.h"
#include "route/pairing.h"
#include "verbs/port.h"

namespace braid {

// This host's rails and their addresses, as the settings select them. RDMA rails come first.
class Host {
 public:
  Host(const Settings& settings, const NcclSettings& nccl, Log& log);

  const std::vector<Rail>& rails() const { return rails_; }
  const std::vector<Endpoint>& endpoints() const { return endpoints_; }
  const std::vector<verbs::Port>& ports() const { return ports_; }
  const Rail& railOf(size_t endpoint) const { return rails_[endpoints_[endpoint].rail]; }
  const verbs::Port& portOf(size_t endpoint) const { return ports_[endpoints_[endpoint].rail]; }
  RailBytes& bytesOf(size_t endpoint) { return bytes_[endpoints_[endpoint].rail]; }
  const RailBytes& railBytes(size_t rail) const { return bytes_[rail]; }
  RailState& railState(size_t rail) { return states_[rail]; }
  const RailState& stateOf(size_t endpoint) const { return states_[endpoints_[endpoint].rail]; }

  std::set<verbs::Nic*> nics() const;
  size_t rdmaRails() const { return ports_.size(); }
  const std::string& whyNoRdma() const { return whyNoRdma_; }
  bool hasPeerMemory() const { return hasPeerMemory_; }
  bool hasDmaBuf(size_t rail) const;
  bool hasGpuDirect(size_t rail) const { return rail < rdmaRails() && (hasPeerMemory_ || hasDmaBuf(rail)); }

  // Every endpoint, in order, with its role in a connection for which NCCL chose the rails `home`.
  std::vector<EndpointInfo> describeEndpoints(std::span<const size_t> home) const;

  std::string summary() const;
  std::string byteCounts() const;

 private:
  std::vector<verbs::Port> findRdmaPorts(Log& log);
  void addRdmaRail(verbs::Port port, std::span<const InterfaceAddress> interfaces, Log& log);
  void addIpRails(std::span<const InterfaceAddress> interfaces);
  void addEndpoint(const Subnet& subnet, int gidIndex, const NamedRoute* named);
  void checkNamedRoutes(std::span<const verbs::Port> ports, std::span<const InterfaceAddress> interfaces);
  Subnet subnetOf(Link link, const Address& gid, std::span<const InterfaceAddress> interfaces) const;
  std::string gpuDirectSummary() const;
  void noteUnevenGpuDirect(Log& log) const;

  const Settings& settings_;
  const NcclSettings& nccl_;
  std::vector<Rail> rails_;
  std::vector<verbs::Port> ports_;
  std::vector<Endpoint> endpoints_;
  std::deque<RailBytes> bytes_;
  std::deque<RailState> states_;
  std::string whyNoRdma_;
  bool hasPeerMemory_ = false;
};

}  // namespace braid
