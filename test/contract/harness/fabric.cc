#include "harness/fabric.h"

namespace braid::contract {
namespace {

Fabric symmetric(const std::string& name, const HostSpec& host, const std::vector<std::string>& rails) {
  return {name, host, host, rails};
}

// As made by `rails max max`.
Fabric softRoce() {
  const HostSpec host{{{"NCCL_SOCKET_IFNAME", "=lo"}}, Transport::kVerbs};
  return {"soft_roce",
          host.with({{"NCCL_IB_HCA", "rxe_a"}}),
          host.with({{"NCCL_IB_HCA", "rxe_b"}}),
          {"rxe_a0:1", "rxe_a1:1"}};
}

// As made by `hosts 2` with three rates.
Fabric tcpRails() {
  Fabric fabric = symmetric("tcp_rails", tcpHost({{"NCCL_SOCKET_IFNAME", "rail"}}), {"rail0", "rail1", "rail2"});
  fabric.first.networkNamespace = "h1";
  fabric.second.networkNamespace = "h2";
  return fabric;
}

}  // namespace

HostSpec HostSpec::with(const Environment& more) const {
  HostSpec changed = *this;
  for (const auto& [name, value] : more) changed.environment[name] = value;
  return changed;
}

HostSpec HostSpec::carrying(Transport expected) const {
  HostSpec changed = *this;
  changed.transport = expected;
  return changed;
}

HostSpec tcpHost(const Environment& more) {
  return HostSpec{{{"NCCL_SOCKET_IFNAME", "=lo"}, {"NCCL_IB_DISABLE", "1"}}, Transport::kTcp}.with(more);
}

HostSpec simulatedHost(const Environment& more) {
  return HostSpec{{{"NCCL_SOCKET_IFNAME", "=lo"}, {"BRAID_VERBS_LIBRARY", SIMULATOR_PATH}}, Transport::kVerbs}.with(
      more);
}

std::ostream& operator<<(std::ostream& out, const Fabric& fabric) { return out << fabric.name; }

std::vector<Fabric> allFabrics() {
  if (rig == Rig::kSoftRoce) return {softRoce()};
  if (rig == Rig::kHosts) return {tcpRails()};
  // A simulated NIC stops with its process, which a real one does not. A busy machine must not look like a fault.
  const HostSpec patient = simulatedHost({{"BRAID_SILENCE_MS", "5000"}});
  return {
      symmetric("tcp", tcpHost({{"BRAID_TCP_WORKERS", "3"}}), {"lo"}),
      symmetric("tcp_one_worker", tcpHost({{"BRAID_TCP_WORKERS", "1"}}), {"lo"}),  // which the caller helps
      symmetric("tcp_no_workers", tcpHost({{"BRAID_TCP_WORKERS", "0"}}), {"lo"}),
      symmetric("sim_ib", patient, {"sim0:1"}),  // InfiniBand routes adaptively unless told not to
      symmetric("sim_ib_rails", patient.with({{"SIMVERBS_PORTS", "8gbit,1gbit"}}), {"sim0:1", "sim1:1"}),
      symmetric("sim_roce_rails", patient.with({{"SIMVERBS_LINK", "roce"}, {"SIMVERBS_PORTS", "2gbit,8gbit,4gbit"}}),
                {"sim0:1", "sim1:1", "sim2:1"}),
      symmetric("sim_roce6", patient.with({{"SIMVERBS_LINK", "roce6"}}), {"sim0:1"}),
  };
}

std::vector<Fabric> fabricsOf(Transport transport) {
  std::vector<Fabric> fabrics = allFabrics();
  std::erase_if(fabrics, [&](const Fabric& fabric) { return fabric.first.transport != transport; });
  return fabrics;
}

std::vector<Fabric> fabricsWithSeveralRails() {
  std::vector<Fabric> fabrics = allFabrics();
  std::erase_if(fabrics, [](const Fabric& fabric) { return fabric.rails.size() < 2; });
  return fabrics;
}

}  // namespace braid::contract
