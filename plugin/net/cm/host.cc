#include "net/cm/host.h"

#include <algorithm>
#include <cstring>

#include "common/error.h"
#include "common/fingerprint.h"
#include "common/topology/name_filter.h"
#include "common/topology/pci.h"
#include "common/topology/routing.h"
#include "net/cm/downgrade.h"

namespace braid {
namespace {

// A node that runs many containers may have hundreds of interfaces.
constexpr size_t kMaxIpRails = 64;
constexpr size_t kMostNamedInLog = 16;
// What each packet carries beside its payload: RoCE v2's headers with Ethernet's framing. InfiniBand's are fewer.
constexpr double kPacketOverhead = 82;

// The GID that a named route selects on a port, if it names that port.
std::optional<Gid> namedGid(const NamedRoute& route, const verbs::Port& port, const NcclSettings& nccl) {
  if (!route.device.empty() && route.device != port.rail.device) return std::nullopt;
  if (route.port && *route.port != port.rail.port) return std::nullopt;
  if (!route.address && !route.gidIndex) return chooseGid(port.rail.link, port.gids, nccl);
  std::optional<Gid> best;
  for (const Gid& gid : port.gids) {
    if (gid.address != route.address.value_or(gid.address) || gid.index != route.gidIndex.value_or(gid.index)) continue;
    if (!best || gid.roceVersion == nccl.roceVersion) best = gid;
  }
  return best;
}

// A port may have no GID until it comes up. Its peers still need something to tell it from others.
Gid provisionalGid(const Rail& rail) {
  Gid gid{.address = *Address::parse("fe80::")};
  const uint64_t identifier = fingerprint(text("{} {}", rail.guid, rail.name));
  std::memcpy(&gid.address.bytes[8], &identifier, sizeof identifier);
  return gid;
}

bool names(const NamedRoute& route, const InterfaceAddress& one) {
  return !route.port && !route.gidIndex && (route.device.empty() || route.device == one.interface) &&
         (!route.address || *route.address == one.subnet.address);
}

bool carriesData(const NamedRoute& route) { return route.weight != 0.0; }

void noteLooseInterfaces(std::span<const InterfaceAddress> interfaces, const NcclSettings& nccl, Log& log) {
  std::set<std::string> present;
  for (const InterfaceAddress& one : interfaces) present.insert(one.interface);
  for (const std::string& note : NameFilter(nccl.socketInterfaces).looseMatches(present))
    log.info("NCCL_SOCKET_IFNAME: {}", note);
}

// Like NCCL, this goes on with the usual library if NCCL_IBVERBS_LIB names none.
verbs::Library loadVerbs(const Settings& settings, const NcclSettings& nccl, Log& log) {
  if (!nccl.verbsLibrary.empty() && settings.verbsLibrary == Settings().verbsLibrary) {
    try {
      return verbs::Library::load(nccl.verbsLibrary);
    } catch (const Error& error) {
      log.warn("NCCL_IBVERBS_LIB is ignored: use a library that loads ({})", error.what());
    }
  }
  return verbs::Library::load(settings.verbsLibrary);
}

}  // namespace

Host::Host(const Settings& itsSettings, const NcclSettings& itsNccl, Log& log) : settings(itsSettings), nccl(itsNccl) {
  auto ports = findRdmaPorts(log);
  checkNamedRoutes(ports);
  for (verbs::Port& port : ports) addRdmaRail(std::move(port), log);
  if (!hasActiveRdma()) {
    if (whyNoRdma_.empty())
      whyNoRdma_ = settings.routes.empty() ? "no RDMA port has a usable GID" : "BRAID_ROUTES names no active RDMA port";
    refuseDowngrade(*this);
  }
  addIpRails();
  noteLooseInterfaces(interfaces_, nccl, log);
  statuses_ = std::vector<RailStatus>(rails_.size());
  for (uint32_t rail = 0; rail < statuses_.size(); ++rail) {
    statuses_[rail].index = rail;
    statuses_[rail].up = !rails_[rail].startedDown;
  }
  hasPeerMemory_ = settings.gpuDirect && verbs::hasPeerMemory(settings.sysfsRoot);
  noteUnevenGpuDirect(log);
}

// The summary speaks for the best of the NICs.
void Host::noteUnevenGpuDirect(Log& log) const {
  bool any = false;
  std::string without;
  for (size_t rail = 0; rail < rdmaRails(); ++rail) {
    any |= hasGpuDirect(rail);
    if (!hasGpuDirect(rail) && !rails_[rail].startedDown) appendItem(without, rails_[rail].name);
  }
  if (any && !without.empty())
    log.info("no GPUDirect on {}: the driver has no DMA-BUF there, and nvidia-peermem is not loaded", without);
}

std::vector<verbs::Port> Host::findRdmaPorts(Log& log) {
  if (settings.transport == TransportChoice::kTcp || nccl.ibDisable != 0) {
    whyNoRdma_ = nccl.ibDisable != 0 ? "NCCL_IB_DISABLE is set" : "BRAID_TRANSPORT is tcp";
    return {};
  }
  try {
    auto ports = verbs::findPorts(loadVerbs(settings, nccl, log), settings, nccl, log);
    if (ports.empty() || ports.front().rail.startedDown) {
      whyNoRdma_ = nccl.hca.empty() ? "no RDMA port is active" : "no active RDMA port matches NCCL_IB_HCA=" + nccl.hca;
    }
    return ports;
  } catch (const Error& error) {
    if (settings.verbsLibrary != Settings().verbsLibrary) {
      throw Error(Fault::kUsage, "BRAID_VERBS_LIBRARY cannot be used: {}", error.what());
    }
    whyNoRdma_ = text("libibverbs cannot be loaded ({})", error.what());
    return {};
  }
}

void Host::checkNamedRoutes(std::span<const verbs::Port> ports) {
  for (const NamedRoute& route : settings.routes) {
    if (std::any_of(ports.begin(), ports.end(), [&](const auto& port) { return namedGid(route, port, nccl); }) ||
        std::ranges::any_of(interfaces_, [&](const auto& one) { return names(route, one); })) {
      continue;
    }
    std::string present;
    for (const verbs::Port& port : ports) {
      for (const Gid& gid : port.gids) {
        appendItem(present, text("{} gid={} ({})", port.rail.name, gid.index, gid.address.toString()));
      }
    }
    for (const auto& one : interfaces_)
      appendItem(present, text("{} ({})", one.interface, one.subnet.address.toString()));
    throw Error(Fault::kUsage, "BRAID_ROUTES: nothing here matches '{}'{}; this host has {}", route.entry,
                ports.empty() ? " (" + whyNoRdma_ + ")" : "", present);
  }
}

void Host::addRdmaRail(verbs::Port port, Log& log) {
  const size_t before = endpoints_.size();
  const auto add = [&](const Gid& gid, const NamedRoute* named) {
    addEndpoint(subnetOf(port.rail.link, gid.address), gid.index, named);
  };
  for (const NamedRoute& route : settings.routes) {
    if (const auto gid = namedGid(route, port, nccl); gid && carriesData(route)) add(*gid, &route);
  }
  if (settings.routes.empty()) {
    if (const auto gid = chooseGid(port.rail.link, port.gids, nccl)) {
      add(*gid, nullptr);
    } else if (port.rail.startedDown) {
      add(provisionalGid(port.rail), nullptr);
    } else if (nccl.gidIndex >= 0) {
      log.warn("{} is left out: its GID {} is empty; unset NCCL_IB_GID_INDEX", port.rail.name, nccl.gidIndex);
    } else {
      log.warn("{} is left out: it has no GID; give its interface an address", port.rail.name);
    }
  }
  if (endpoints_.size() == before) return;
  rails_.push_back(port.rail);
  ports_.push_back(std::move(port));
}

// Named interfaces replace NCCL's selection, unless the names were those of RDMA ports.
void Host::addIpRails() {
  const auto addNamed = [&](bool withLink) {
    for (const NamedRoute& route : settings.routes) {
      const auto found = std::ranges::find_if(interfaces_, [&](const auto& one) { return names(route, one); });
      const bool isGid = route.device.empty() && hasActiveRdma();
      if (found != interfaces_.end() && found->hasLink == withLink && carriesData(route) && !isGid)
        addIpEndpoint(*found, &route);
    }
    return rails_.size() - rdmaRails();
  };
  if ((ipDevices_ = addNamed(/*withLink=*/true)) != 0) {
    addNamed(/*withLink=*/false);
    return;
  }

  for (const InterfaceAddress& one : selected_) addIpEndpoint(one, nullptr);
  if ((ipDevices_ = rails_.size() - rdmaRails()) != 0) {
    for (const InterfaceAddress& one : selectFurtherInterfaces(interfaces_, nccl)) addIpEndpoint(one, nullptr);
    return;
  }
  std::string present;
  for (const auto& one : selectInterfaces(interfaces_, {.socketInterfaces = ","})) appendItem(present, one.interface);
  throw Error(Fault::kUsage, "no IP interface fits NCCL_SOCKET_IFNAME='{}' and NCCL_SOCKET_FAMILY; this host has: {}",
              nccl.socketInterfaces, present);
}

void Host::addIpEndpoint(const InterfaceAddress& one, const NamedRoute* named) {
  if (rails_.size() - rdmaRails() == kMaxIpRails) return;
  addEndpoint(one.subnet, 0, named);
  endpoints_.back().sharing = sharingOf(one, interfaces_);
  const auto same = std::ranges::find(rails_, one.interface, &Rail::name);
  endpoints_.back().rail = same - rails_.begin();
  if (same != rails_.end()) return;
  rails_.push_back(describeInterface(one.interface, settings.sysfsRoot));
  rails_.back().startedDown = !one.hasLink;
}

// For the rail that is added next.
void Host::addEndpoint(const Subnet& subnet, int gidIndex, const NamedRoute* named) {
  endpoints_.push_back({.rail = rails_.size(),
                        .subnet = subnet,
                        .gidIndex = gidIndex,
                        .named = named != nullptr,
                        .weight = named != nullptr ? named->weight : std::nullopt,
                        .lanes = named != nullptr ? named->lanes : std::nullopt});
}

// A RoCE GID is an interface's address, though a container may not see that interface.
Subnet Host::subnetOf(Link link, const Address& gid) const {
  for (const InterfaceAddress& one : interfaces_) {
    if (link == Link::kRoce && one.subnet.address == gid) return one.subnet;
  }
  return {gid, static_cast<uint8_t>(gid.isV4() ? Address::kV4Prefix + nccl.subnetPrefixLength : 64)};
}

std::span<const Rail> Host::deviceRails() const {
  const std::span<const Rail> all(rails_);
  if (!hasActiveRdma()) return all.subspan(rdmaRails(), ipDevices_);
  return all.first(std::ranges::count(all.first(rdmaRails()), false, &Rail::startedDown));
}

bool Host::isOwn(const Address& address) const {
  return std::ranges::any_of(interfaces_, [&](const InterfaceAddress& one) {
    return one.subnet.address == address || (one.interface == "lo" && one.subnet.contains(address));
  });
}

bool Host::carriesBootstrap(const Endpoint& endpoint) const {
  return !selected_.empty() && endpoint.subnet.address == selected_.front().subnet.address;
}

verbs::PortAddress Host::locate(size_t endpoint) const {
  return verbs::locate(portOf(endpoint), endpoints_[endpoint], statusOf(endpoint).changes != 0, nccl);
}

std::set<verbs::Nic*> Host::nics() const {
  std::set<verbs::Nic*> all;
  for (const verbs::Port& port : ports_) all.insert(port.nic.get());
  return all;
}

// Processes don't coordinate their use of a rail. Each starts from its even share, and measures the rest.
std::vector<RailTable::LocalRail> Host::localRails(int processes) {
  std::vector<RailTable::LocalRail> all;
  for (size_t index = 0; index < rails_.size(); ++index) {
    const Rail& rail = rails_[index];
    const auto isSibling = [&](const Rail& other) {
      return other.isRdma() == rail.isRdma() && (!other.startedDown || &other == &rail);
    };
    const int sharers = std::max(1, processes / static_cast<int>(std::ranges::count_if(rails_, isSibling)));
    const double payload = rail.isRdma() ? 128 << ports_[index].attributes.active_mtu : 0;
    const double rate = rail.nominalBytesPerSecond();
    all.push_back({rail, statuses_[index],
                   rail.isRdma()
                       ? LinkModel::lossless(rate * (payload / (payload + kPacketOverhead)) / sharers, sharers)
                       : LinkModel::lossy(rate / sharers, sharers)});
  }
  return all;
}

std::pair<std::string, uint64_t> Host::placeOf(size_t index) const {
  const Rail& rail = rails_[index];
  if (!rail.isRdma()) return {rail.pciPath, index};
  return {rail.dataDirect ? rail.pciPath : cardPath(rail.pciPath, nccl.mergeVirtualFunctions != 0), rail.guid};
}

bool Host::hasDmaBuf(size_t rail) const {
  return settings.gpuDirect && rail < rdmaRails() && ports_[rail].nic->hasDmaBuf();
}

std::vector<EndpointInfo> Host::describeEndpoints(std::span<const size_t> primary) const {
  std::vector<EndpointInfo> all;
  for (const Endpoint& endpoint : endpoints_) {
    const Rail& rail = rails_[endpoint.rail];
    EndpointInfo& info =
        all.emplace_back(EndpointInfo{.name = rail.name, .link = rail.link, .subnet = endpoint.subnet});
    // Of the kind that NCCL did not choose among, the first rail is the primary one.
    const size_t firstOfKind = rail.isRdma() ? 0 : rdmaRails();
    const bool ofDevices = rail.isRdma() == hasActiveRdma();
    const bool isPrimary = ofDevices ? std::ranges::count(primary, endpoint.rail) != 0 : endpoint.rail == firstOfKind;
    const RailStatus& status = statuses_[endpoint.rail];
    info.down = !status.up;
    info.neverUp = rail.startedDown && info.down && status.sent + status.received == 0;
    info.bootstrap = carriesBootstrap(endpoint);
    bool near = true;
    if (rail.isRdma()) {
      info.mtu = ports_[endpoint.rail].attributes.active_mtu;
      if (ofDevices) {
        const Rail& chosen = rails_[primary.front()];
        near = std::ranges::any_of(primary, [&](size_t other) { return isNear(rails_[other].pciPath, rail.pciPath); });
        info.lesser = !isPrimary && (rail.link != chosen.link || rail.speedMbps < chosen.speedMbps);
      }
      // Each near NIC costs every GPU buffer a registration, which a port with no cable is not worth.
      info.far = !near || info.neverUp;
    }
    const Borrowing borrowing = settings.borrowing;
    const bool lent = borrowing == Borrowing::kAll || (borrowing != Borrowing::kOff && (near || endpoint.named));
    const Preference spare = borrowing == Borrowing::kAuto ? Preference::kStandby : Preference::kLast;
    info.preference = isPrimary ? Preference::kPrimary : lent ? Preference::kSecondary : spare;
  }
  return all;
}

std::string Host::summary() const {
  std::string names;
  for (const Rail& rail : rails_) {
    if (rail.isRdma() == hasActiveRdma() && !rail.startedDown) appendItem(names, rail.name, " ");
  }
  return text("transport {}, rails {}, GPUDirect {}", hasActiveRdma() ? "verbs" : "tcp", names, gpuDirectSummary());
}

std::string Host::describeInterfaces() const {
  std::map<std::string, std::set<std::string>> byReason;
  for (const Rail& rail : rails_) {
    if (rail.startedDown) byReason["no link yet"].insert(rail.name);
  }
  const char* notSelected = nccl.socketInterfaces.empty() ? "NCCL prefers others, unless NCCL_SOCKET_IFNAME says so"
                                                          : "not in NCCL_SOCKET_IFNAME";
  if (endpoints_.back().named) notSelected = "not in BRAID_ROUTES";
  for (const auto& [name, subnet, hasLink] : interfaces_) {
    const bool leadsAnywhere = name != "lo" && !subnet.address.isV6LinkLocal();
    if (leadsAnywhere && std::ranges::count(rails_, name, &Rail::name) == 0) byReason[notSelected].insert(name);
  }
  std::string description =
      selected_.empty() ? "NCCL's bootstrap has no interface" : "NCCL's bootstrap is on " + selected_.front().interface;
  for (const auto& [reason, names] : byReason) {
    std::string list;
    size_t listed = 0;
    for (const std::string& name : names) {
      if (++listed <= kMostNamedInLog) appendItem(list, name, " ");
    }
    description += text("; left out: {}{} ({})", list, listed > kMostNamedInLog ? " and more" : "", reason);
  }
  return description;
}

std::string Host::gpuDirectSummary() const {
  if (!hasActiveRdma()) return text("off ({})", whyNoRdma_);
  if (!settings.gpuDirect) return "off (BRAID_GPUDIRECT is off)";
  std::string ways = hasPeerMemory_ ? "peer memory" : "";
  for (size_t rail = 0; rail < rdmaRails(); ++rail) {
    if (!hasDmaBuf(rail)) continue;
    appendItem(ways, rails_[rail].dataDirect ? "DMA-BUF by Data Direct" : "DMA-BUF", " and ");
    break;
  }
  return ways.empty() ? "off (the NICs have no DMA-BUF and nvidia-peermem is not loaded)" : "on (" + ways + ")";
}

// Rails that only stand behind the others appear once they have carried something.
std::string Host::byteCounts() const {
  std::string counts;
  for (size_t rail = 0; rail < rails_.size(); ++rail) {
    const uint64_t sent = statuses_[rail].sent.load(std::memory_order_relaxed);
    const uint64_t received = statuses_[rail].received.load(std::memory_order_relaxed);
    if ((rails_[rail].isRdma() != hasActiveRdma() || rails_[rail].startedDown) && sent + received == 0) continue;
    appendItem(counts, text("{}={}/{}", rails_[rail].name, sent, received), " ");
  }
  return counts;
}

}  // namespace braid
