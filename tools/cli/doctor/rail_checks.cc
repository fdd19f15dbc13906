#include <net/if.h>

#include "cli/doctor/checks.h"
#include "common/error.h"
#include "common/system.h"
#include "common/topology/name_filter.h"
#include "common/topology/routing.h"
#include "net/cm/downgrade.h"
#include "net/transport/tcp/socket.h"

namespace braid::doctor {
namespace {

int64_t numberIn(const std::string& file) { return parseInteger(readLine(file).value_or("")).value_or(0); }

class RailChecks {
 public:
  RailChecks(const Settings& settings, const NcclSettings& nccl, NetworkFacts& facts)
      : settings_(settings), nccl_(nccl), facts_(facts), findings_(facts.findings) {}

  // The plugin passes over these in silence.
  void findDownPorts() {
    findDownInterfaces();
    if (!wantsRdma()) return;
    try {
      const auto library = verbs::Library::load(settings_.verbsLibrary);
      int count = 0;
      const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> devices(library.getDeviceList(&count),
                                                                         library.freeDeviceList);
      for (ibv_device* device : std::span(devices.get(), devices ? count : 0)) findDownPortsOf(library, device);
    } catch (const Error&) {
      return;  // the host says why it has no RDMA
    }
  }

  void check(const Host& host) {
    facts_.summary = host.summary();
    for (size_t endpoint = 0; endpoint < host.endpoints().size(); ++endpoint) {
      if (host.railOf(endpoint).startedDown) continue;
      facts_.rails.push_back(describe(host, endpoint));
      if (host.railOf(endpoint).isRdma()) checkPort(host.portOf(endpoint), facts_.rails.back());
    }
    checkPci(host, settings_.sysfsRoot, facts_);
    checkTransport(host);
    checkSubnets(host);
    checkTrafficClass();
    checkGpuDirect(host);
  }

 private:
  bool wantsRdma() const { return settings_.transport != TransportChoice::kTcp && nccl_.ibDisable == 0; }

  void findDownInterfaces() {
    const auto addresses = listInterfaceAddresses();
    const bool listed = !nccl_.socketInterfaces.empty() && !nccl_.socketInterfaces.starts_with('^');
    const std::unique_ptr<struct if_nameindex, void (*)(struct if_nameindex*)> all(::if_nameindex(),
                                                                                   ::if_freenameindex);
    for (const auto* entry = all.get(); entry != nullptr && entry->if_name != nullptr; ++entry) {
      const std::string name = entry->if_name;
      if (std::ranges::any_of(addresses, [&](const auto& one) { return one.interface == name && one.hasLink; }))
        continue;
      facts_.downPorts.push_back(name);
      if (!listed || !NameFilter(nccl_.socketInterfaces).admit(name)) continue;
      findings_.addHere(Grade::kWarning, "port-down", name,
                        "NCCL_SOCKET_IFNAME names it, but it has no link or no address",
                        "check its cable and `ip address`, or leave it out of NCCL_SOCKET_IFNAME");
    }
  }

  void findDownPortsOf(const verbs::Library& library, ibv_device* device) {
    const verbs::Owned<ibv_context> context(library.openDevice(device), {library.closeDevice});
    ibv_device_attr limits{};
    if (!context || library.queryDevice(context.get(), &limits) != 0) return;
    for (int number = 1; number <= limits.phys_port_cnt; ++number) {
      ibv_port_attr port{};
      if (!NameFilter(nccl_.hca).admit(device->name, number)) continue;
      if (library.queryPort(context.get(), number, &port) != 0 || port.state == IBV_PORT_ACTIVE) continue;
      const std::string name = text("{}:{}", std::string(device->name), number);
      facts_.downPorts.push_back(name);
      if (port.state == IBV_PORT_INIT || port.state == IBV_PORT_ARMED) {
        findings_.addHere(Grade::kWarning, "port-down", name, "it has a link, but no subnet manager has set it up",
                          "start a subnet manager, such as opensm, on its fabric");
      } else {
        findings_.addHere(Grade::kWarning, "port-down", name, "it has no link",
                          "check its cable and switch port; if it is meant to be unused, leave it out of NCCL_IB_HCA");
      }
    }
  }

  RailFacts describe(const Host& host, size_t index) const {
    const Endpoint& endpoint = host.endpoints()[index];
    const Rail& rail = host.railOf(index);
    RailFacts described{.name = rail.name,
                        .kind = "tcp",
                        .address = endpoint.subnet.address.toString(),
                        .prefix = endpoint.subnet.prefix,
                        .speedMbps = rail.speedMbps,
                        .gpuDirect = host.hasGpuDirect(endpoint.rail)};
    if (!rail.isRdma()) {
      described.mtu = static_cast<int>(numberIn(text("{}/class/net/{}/mtu", settings_.sysfsRoot, rail.device)));
      return described;
    }
    const verbs::Port& port = host.portOf(index);
    described.kind = rail.link == Link::kRoce ? "roce" : "infiniband";
    described.gidIndex = endpoint.gidIndex;
    described.mtu = 128 << port.attributes.active_mtu;
    for (const Gid& gid : port.gids) {
      if (gid.index == endpoint.gidIndex && rail.link == Link::kRoce) described.roceVersion = gid.roceVersion;
    }
    return described;
  }

  void checkPort(const verbs::Port& port, const RailFacts& rail) {
    const bool roce = port.rail.link == Link::kRoce;
    if (port.attributes.active_mtu < port.attributes.max_mtu) {
      findings_.addHere(Grade::kWarning, "mtu", rail.name,
                        text("the RDMA MTU is {}, where the port can do {}", rail.mtu, 128 << port.attributes.max_mtu),
                        roce ? "give its interface and the switches an MTU of 4200 or more, on every host"
                             : "raise the MTU in the subnet manager's partition settings");
    }
    const bool linkLocal = Address::parse(rail.address).value_or(Address{}).isLinkLocal();
    if (!roce || (!linkLocal && rail.roceVersion != 1)) return;
    const auto best = chooseGid(Link::kRoce, port.gids, {});
    const bool hasBetter = best && !best->address.isLinkLocal() && best->roceVersion != 1;
    findings_.addHere(
        Grade::kWarning, "gid", rail.name,
        text("GID {} is {}, which no router forwards", rail.gidIndex, linkLocal ? "link-local" : "RoCE v1"),
        hasBetter ? text("unset NCCL_IB_GID_INDEX and NCCL_IB_ROCE_VERSION_NUM, and any gid= in BRAID_ROUTES: Braid "
                         "then takes GID {}",
                         best->index)
                  : "give the port's interface an IP address, and enable RoCE v2");
  }

  void checkTransport(const Host& host) {
    if (host.hasActiveRdma()) return;
    if (hasRdmaDevices(settings_.sysfsRoot) || (wantsRdma() && !nccl_.hca.empty())) {
      findings_.addHere(wantsRdma() ? Grade::kWarning : Grade::kNote, "rdma-unused", "",
                        "traffic will go over TCP, not RDMA, because " + host.whyNoRdma(),
                        wantsRdma()
                            ? "install libibverbs and the NIC's provider, give a container /dev/infiniband, and "
                              "compare NCCL_IB_HCA with `ibv_devinfo`"
                            : "unset that variable, unless TCP is what you want");
    }
    const std::string& first = host.deviceRails().front().name;
    const bool chosen = !nccl_.socketInterfaces.empty() || !settings_.routes.empty();
    if (!chosen && NameFilter("lo,docker,virbr").admit(first)) {
      findings_.addHere(Grade::kWarning, "no-network", first,
                        "it is the best interface here, and reaches no other host",
                        "bring up an interface with an address; give a container the host's network");
    }
  }

  void checkSubnets(const Host& host) {
    for (const Endpoint& endpoint : host.endpoints()) {
      const Rail& rail = host.rails()[endpoint.rail];
      if (endpoint.sharing != Sharing::kMixed || rail.startedDown) continue;
      findings_.addHere(
          Grade::kWarning, "shared-subnet", rail.name,
          "it shares a subnet with another interface, so what is sent to one may arrive on the other, and "
          "Braid sends only by the one that the kernel chooses",
          kSharedSubnetFix);
    }
  }

  void checkTrafficClass() {
    const int chosen = facts_.trafficClass = nccl_.trafficClass;
    const auto isRoce = [](const RailFacts& rail) { return rail.kind == "roce"; };
    if (std::none_of(facts_.rails.begin(), facts_.rails.end(), isRoce)) return;
    constexpr std::array kUsualDscps = {24, 26, 46, 48};
    if (chosen < 0) {
      findings_.addHere(Grade::kNote, "traffic-class", "",
                        "NCCL_IB_TC is unset, so RoCE goes in class 0 unless the NIC or the program sets another",
                        "if the switches keep a lossless class for RoCE, set NCCL_IB_TC to 4 times its DSCP, plus 2");
    } else if (std::find(kUsualDscps.begin(), kUsualDscps.end(), chosen) != kUsualDscps.end()) {
      findings_.addHere(Grade::kWarning, "traffic-class", "",
                        text("NCCL_IB_TC={} looks like a DSCP, but means DSCP {}", chosen, chosen / 4),
                        text("for DSCP {}, set NCCL_IB_TC={}", chosen, chosen * 4 + 2));
    }
  }

  void checkGpuDirect(const Host& host) {
    for (size_t rail = 0; !facts_.gpus.empty() && rail < host.rdmaRails(); ++rail) {
      if (host.hasGpuDirect(rail) || host.rails()[rail].startedDown) continue;
      findings_.addHere(settings_.gpuDirect ? Grade::kWarning : Grade::kNote, "gpudirect", host.rails()[rail].name,
                        "GPUDirect is off, so GPU data is copied through host memory",
                        settings_.gpuDirect ? "run `modprobe nvidia-peermem`, or for DMA-BUF use Linux 5.12 or later, "
                                              "rdma-core 34 or later and NVIDIA's open kernel module"
                                            : "unset BRAID_GPUDIRECT");
    }
  }

  const Settings& settings_;
  const NcclSettings& nccl_;
  NetworkFacts& facts_;
  Findings& findings_;
};

}  // namespace

void checkRails(const Environment& environment, const DoctorOptions& options, NetworkFacts& facts) {
  const auto quoteAs = [&](Code code, std::string_view otherwise) {
    return [&facts, code, otherwise](Severity severity, std::string_view line) {
      line.remove_prefix(line.find(": ") + 2);  // "NET/Braid: "
      facts.findings.quote(severity == Severity::kInfo ? Grade::kNote : Grade::kWarning, code, line, otherwise);
    };
  };
  Log ofSettings(quoteAs("setting-ignored", "correct it, or unset it"));
  Log ofDiscovery(quoteAs("discovery", "check the device with `ibv_devinfo`, and your rights to /dev/infiniband"));
  size_t found = 0;
  try {
    const Settings settings = Settings::read(environment, ofSettings);
    const NcclSettings nccl = NcclSettings::read(environment, ofSettings);
    RailChecks checks(settings, nccl, facts);
    checks.findDownPorts();
    tcp::SocketOptions::choose(settings, nccl);
    const Host host(settings, nccl, ofDiscovery);
    checks.check(host);
    found = host.deviceRails().size();
  } catch (const Error& error) {
    facts.findings.addHere(Grade::kError, "cannot-start", "", text("Braid cannot start: {}", error.what()),
                           "correct that; until then NCCL falls back to its own network, or fails");
    return;
  }
  if (std::cmp_less(found, options.leastRails)) {
    facts.findings.addHere(Grade::kError, "too-few-rails", "",
                           text("Braid finds {}, and --rails asks for {}", counted(found, "rail"), options.leastRails),
                           "bring up the missing ports, and check NCCL_IB_HCA and NCCL_SOCKET_IFNAME");
  }
}

}  // namespace braid::doctor
