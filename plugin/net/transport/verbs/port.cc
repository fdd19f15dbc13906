#include "net/transport/verbs/port.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/error.h"
#include "common/system.h"
#include "common/topology/interfaces.h"
#include "common/topology/name_filter.h"
#include "common/topology/numa.h"
#include "common/topology/pci.h"

namespace braid::verbs {
namespace {

// Only the query gives the sum of a bond's members. sysfs also knows speeds that are newer than our headers.
int speedMbps(const Port& port, int number, const NcclSettings& nccl) {
  const ibv_port_attr& attributes = port.attributes;
  const auto query = nccl.queryPortSpeed != 0 ? port.nic->library().queryPortSpeed : nullptr;
  if (uint64_t hundreds = 0; query != nullptr && query(port.nic->context(), number, &hundreds) == 0 && hundreds != 0)
    return static_cast<int>(100 * hundreds);
  const std::string rate = readLine(port.sysfsEntry + "/rate").value_or("");
  const int64_t gigabits = parseInteger(rate.substr(0, rate.find(' '))).value_or(0);
  if (gigabits > 0 && gigabits < 100'000) return static_cast<int>(gigabits * 1000);
  constexpr std::array kWires = {1, 4, 8, 12, 2};
  constexpr std::array kWireMbps = {2'500, 5'000, 10'000, 10'000, 14'000, 25'000, 50'000, 100'000};
  const auto pick = [](const auto& table, unsigned bit) {
    return table[std::min<size_t>(bit == 0 ? 0 : std::countr_zero(bit), table.size() - 1)];
  };
  return pick(kWires, attributes.active_width) * pick(kWireMbps, attributes.active_speed);
}

// Nothing for a slot that is empty, or that a container cannot read.
std::optional<Gid> readGid(const Port& port, int index) {
  const Nic& nic = *port.nic;
  const auto number = static_cast<uint8_t>(port.rail.port);
  const Library& library = nic.library();
  const std::string typeFile = text("{}/gid_attrs/types/{}", port.sysfsEntry, index);
  ibv_gid_entry entry{};
  Gid gid{.index = index};
  const int code = library.queryGidEx != nullptr
                       ? library.queryGidEx(nic.context(), number, index, &entry, 0, sizeof entry)
                       : ENOSYS;
  if (code == 0) {
    gid.roceVersion = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 2 : 1;
  } else if (code != ENODATA && library.queryGid(nic.context(), number, index, &entry.gid) == 0) {
    const auto type = readLine(typeFile);
    if (type) gid.roceVersion = type->ends_with("v2") ? 2 : 1;
  } else {
    return std::nullopt;
  }
  std::memcpy(gid.address.bytes.data(), entry.gid.raw, gid.address.bytes.size());
  const bool onlyPrefix = gid.address.isLinkLocal() && entry.gid.global.interface_id == 0;
  if (gid.address.isZero() || onlyPrefix) return std::nullopt;
  // NVIDIA's OFED gives another namespace's GID to the query, but refuses to show its type in sysfs, or to use it.
  const bool isForeign = port.rail.link == Link::kRoce && !readLine(typeFile) && ::access(typeFile.c_str(), F_OK) == 0;
  return isForeign ? std::nullopt : std::optional(gid);
}

std::vector<Gid> readGids(const Port& port) {
  const auto interfaces = port.rail.link == Link::kRoce ? listInterfaceAddresses() : std::vector<InterfaceAddress>();
  std::vector<Gid> gids;
  for (int index = 0; index < std::min(port.attributes.gid_tbl_len, 256); ++index) {
    auto gid = readGid(port, index);
    if (!gid) continue;
    gid->visible = std::ranges::any_of(interfaces, [&](const auto& one) { return one.subnet.address == gid->address; });
    gids.push_back(*gid);
  }
  return gids;
}

// The endpoint's own GID wherever it is now, or else the best other. When an interface loses its address, its
// link-local GID stays, and that is no successor.
std::optional<Gid> findGid(const Port& port, const Endpoint& endpoint, const NcclSettings& nccl) {
  const Address& address = endpoint.subnet.address;
  const auto first = std::ranges::find(port.gids, endpoint.gidIndex, &Gid::index);
  const bool wasRight = first != port.gids.end() && (endpoint.named || !port.rail.startedDown);
  const auto isOwn = [&](const Gid& gid) {
    return wasRight && gid.address == address && gid.roceVersion == first->roceVersion;
  };
  if (const auto gid = readGid(port, endpoint.gidIndex); gid && isOwn(*gid)) return gid;
  const std::vector<Gid> gids = readGids(port);
  if (const auto own = std::ranges::find_if(gids, isOwn); own != gids.end()) return *own;
  const auto best = endpoint.named && !address.isLinkLocal() ? std::nullopt : chooseGid(port.rail.link, gids, nccl);
  return best && (!best->address.isLinkLocal() || address.isLinkLocal()) ? best : std::nullopt;
}

void addPorts(const std::shared_ptr<Nic>& nic, const NameFilter& filter, const std::string& sysfsRoot,
              const NcclSettings& nccl, std::vector<Port>& ports) {
  const std::string entry = sysfsRoot + "/class/infiniband/" + nic->name();
  for (int number = 1; number <= nic->limits().phys_port_cnt; ++number) {
    Port port{.nic = nic};
    const auto admitted = filter.admit(nic->name(), number);
    if (!admitted || nic->library().queryPort(nic->context(), number, &port.attributes) != 0) continue;
    const uint8_t layer = port.attributes.link_layer;
    if (layer != IBV_LINK_LAYER_INFINIBAND && layer != IBV_LINK_LAYER_ETHERNET) continue;

    port.sysfsEntry = text("{}/ports/{}", entry, number);
    port.rail = {.link = layer == IBV_LINK_LAYER_INFINIBAND ? Link::kInfiniBand : Link::kRoce,
                 .name = text("{}:{}", nic->name(), number),
                 .device = nic->name(),
                 .port = number,
                 .speedMbps = speedMbps(port, number, nccl),
                 .pciPath = pciPathOf(entry),
                 .dataDirect = !nic->dataDirectPath().empty(),
                 .startedDown = port.attributes.state != IBV_PORT_ACTIVE,
                 .guid = nic->limits().sys_image_guid,
                 .railId = admitted->rail,
                 .planeId = admitted->plane};
    port.numaNode = numaNodeOf(port.rail.pciPath);
    port.gids = readGids(port);
    ports.push_back(std::move(port));
  }
}

}  // namespace

std::vector<Port> findPorts(Library library, const Settings& settings, const NcclSettings& nccl, Log& log) {
  library.forkInit();
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> devices(library.getDeviceList(&count),
                                                                     library.freeDeviceList);
  library.findProvider();
  const NameFilter filter(nccl.hca);
  const RegistrationPolicy policy{nccl.relaxedOrdering != 0, settings.registrationCache, nccl.dataDirect > 0};
  std::vector<Port> ports;
  std::set<std::string> names;
  for (ibv_device* device : std::span(devices.get(), devices ? count : 0)) {
    names.insert(device->name);
    if (device->transport_type == IBV_TRANSPORT_IWARP) continue;  // its queue pairs connect only through rdma_cm
    try {
      addPorts(std::make_shared<Nic>(library, device, policy), filter, settings.sysfsRoot, nccl, ports);
    } catch (const Error& error) {
      if (filter.admit(device->name)) log.warn("{} is left out: {}", std::string(device->name), error.what());
    }
  }
  if (nccl.pciOrder != 0) {
    const auto order = [](const Port& port) {
      const std::string& path = port.rail.pciPath;
      return std::pair(path.empty(), path.substr(path.rfind('/') + 1));
    };
    std::stable_sort(ports.begin(), ports.end(), [&](const Port& a, const Port& b) { return order(a) < order(b); });
  }
  std::stable_partition(ports.begin(), ports.end(), [](const Port& port) { return !port.rail.startedDown; });
  for (Port& port : ports) {
    if (port.rail.dataDirect) port.rail.pciPath = settings.sysfsRoot + port.nic->dataDirectPath();
  }
  for (const std::string& note : filter.looseMatches(names)) log.info("NCCL_IB_HCA: {}", note);
  return ports;
}

bool isActive(const Port& port) {
  ibv_port_attr attributes{};
  return !port.nic->failed() && port.nic->library().queryPort(port.nic->context(), port.rail.port, &attributes) == 0 &&
         attributes.state >= IBV_PORT_ACTIVE;
}

PortAddress locate(const Port& port, const Endpoint& endpoint, bool hasChanged, const NcclSettings& nccl) {
  ibv_port_attr attributes = port.attributes;
  if (hasChanged) port.nic->library().queryPort(port.nic->context(), port.rail.port, &attributes);
  const std::optional<Gid> gid = findGid(port, endpoint, nccl);
  if (!gid)
    throw Error(Fault::kRemote, "{} has lost its address {}", port.rail.name, endpoint.subnet.address.toString());
  return {gid->address, attributes.lid, static_cast<uint8_t>(attributes.active_mtu), static_cast<uint8_t>(gid->index)};
}

bool hasPeerMemory(const std::string& sysfsRoot) {
  constexpr std::array kSigns = {"/module/nvidia_peermem/version", "/kernel/mm/memory_peers/nv_mem/version",
                                 "/kernel/mm/memory_peers/nv_mem_nc/version"};
  return std::any_of(kSigns.begin(), kSigns.end(), [&](const char* sign) { return readLine(sysfsRoot + sign); });
}

}  // namespace braid::verbs
