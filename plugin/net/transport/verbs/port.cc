#include "net/transport/verbs/port.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/error.h"
#include "common/system.h"
#include "common/topology/name_filter.h"
#include "common/topology/pci.h"

namespace braid::verbs {
namespace {

// sysfs also knows speeds that are newer than the headers we were built with.
int speedMbps(const std::string& portEntry, const ibv_port_attr& attributes) {
  const std::string rate = readLine(portEntry + "/rate").value_or("");
  const int64_t gigabits = parseInteger(rate.substr(0, rate.find(' '))).value_or(0);
  if (gigabits > 0 && gigabits < 100'000) return static_cast<int>(gigabits * 1000);
  constexpr std::array kWires = {1, 4, 8, 12, 2};
  constexpr std::array kWireMbps = {2'500, 5'000, 10'000, 10'000, 14'000, 25'000, 50'000, 100'000};
  const auto pick = [](const auto& table, unsigned bit) {
    return table[std::min<size_t>(bit == 0 ? 0 : std::countr_zero(bit), table.size() - 1)];
  };
  return pick(kWires, attributes.active_width) * pick(kWireMbps, attributes.active_speed);
}

int gidSlots(const Port& port) { return std::min(port.attributes.gid_tbl_len, 256); }

// Nothing for a slot that is empty, or that a container cannot read.
std::optional<Gid> readGid(const Port& port, int index) {
  const Nic& nic = *port.nic;
  const auto number = static_cast<uint8_t>(port.rail.port);
  const Library& library = nic.library();
  ibv_gid_entry entry{};
  Gid gid{.index = index};
  const int code = library.queryGidEx != nullptr
                       ? library.queryGidEx(nic.context(), number, index, &entry, 0, sizeof entry)
                       : ENOSYS;
  if (code == 0) {
    gid.roceVersion = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 2 : 1;
  } else if (code != ENODATA && library.queryGid(nic.context(), number, index, &entry.gid) == 0) {
    const auto type = readLine(text("{}/gid_attrs/types/{}", port.sysfsEntry, index));
    if (type) gid.roceVersion = type->ends_with("v2") ? 2 : 1;
  } else {
    return std::nullopt;
  }
  std::memcpy(gid.address.bytes.data(), entry.gid.raw, gid.address.bytes.size());
  const bool onlyPrefix = gid.address.isLinkLocal() && entry.gid.global.interface_id == 0;
  return gid.address.isZero() || onlyPrefix ? std::nullopt : std::optional(gid);
}

void addPorts(const std::shared_ptr<Nic>& nic, const NameFilter& filter, const std::string& sysfsRoot,
              std::vector<Port>& ports) {
  const std::string entry = sysfsRoot + "/class/infiniband/" + nic->name();
  for (int number = 1; number <= nic->limits().phys_port_cnt; ++number) {
    Port port{.nic = nic};
    const auto admitted = filter.admit(nic->name(), number);
    if (!admitted || nic->library().queryPort(nic->context(), number, &port.attributes) != 0) continue;
    const uint8_t layer = port.attributes.link_layer;
    if (port.attributes.state != IBV_PORT_ACTIVE) continue;
    if (layer != IBV_LINK_LAYER_INFINIBAND && layer != IBV_LINK_LAYER_ETHERNET) continue;

    port.sysfsEntry = text("{}/ports/{}", entry, number);
    port.rail = {.link = layer == IBV_LINK_LAYER_INFINIBAND ? Link::kInfiniBand : Link::kRoce,
                 .name = text("{}:{}", nic->name(), number),
                 .device = nic->name(),
                 .port = number,
                 .speedMbps = speedMbps(port.sysfsEntry, port.attributes),
                 .pciPath = pciPathOf(entry),
                 .guid = nic->limits().sys_image_guid,
                 .railId = admitted->rail,
                 .planeId = admitted->plane};
    for (int index = 0; index < gidSlots(port); ++index) {
      if (const auto gid = readGid(port, index)) port.gids.push_back(*gid);
    }
    ports.push_back(std::move(port));
  }
}

}  // namespace

std::vector<Port> findPorts(const Library& library, const Settings& settings, const NcclSettings& nccl, Log& log) {
  library.forkInit();
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> devices(library.getDeviceList(&count),
                                                                     library.freeDeviceList);
  const NameFilter filter(nccl.hca);
  const RegistrationPolicy policy{nccl.relaxedOrdering != 0, settings.registrationCache};
  std::vector<Port> ports;
  std::set<std::string> names;
  for (ibv_device* device : std::span(devices.get(), devices ? count : 0)) {
    names.insert(device->name);
    if (device->transport_type == IBV_TRANSPORT_IWARP) continue;  // its queue pairs connect only through rdma_cm
    try {
      addPorts(std::make_shared<Nic>(library, device, policy), filter, settings.sysfsRoot, ports);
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
  for (const std::string& note : filter.looseMatches(names)) log.info("NCCL_IB_HCA: {}", note);
  return ports;
}

bool isActive(const Port& port) {
  ibv_port_attr attributes{};
  return !port.nic->failed() && port.nic->library().queryPort(port.nic->context(), port.rail.port, &attributes) == 0 &&
         attributes.state >= IBV_PORT_ACTIVE;
}

int locateGid(const Port& port, int firstIndex, const Address& address) {
  if (port.rail.link != Link::kRoce) return firstIndex;
  const auto first =
      std::find_if(port.gids.begin(), port.gids.end(), [&](const Gid& gid) { return gid.index == firstIndex; });
  const auto isThere = [&](int index) {
    const auto gid = readGid(port, index);
    return gid && gid->address == address && gid->roceVersion == first->roceVersion;
  };
  if (isThere(firstIndex)) return firstIndex;
  for (int index = 0; index < gidSlots(port); ++index) {
    if (isThere(index)) return index;
  }
  throw Error(Fault::kRemote, "{} has lost its address {}", port.rail.name, address.toString());
}

bool hasPeerMemory(const std::string& sysfsRoot) {
  constexpr std::array kSigns = {"/module/nvidia_peermem/version", "/kernel/mm/memory_peers/nv_mem/version",
                                 "/kernel/mm/memory_peers/nv_mem_nc/version"};
  return std::any_of(kSigns.begin(), kSigns.end(), [&](const char* sign) { return readLine(sysfsRoot + sign); });
}

}  // namespace braid::verbs
