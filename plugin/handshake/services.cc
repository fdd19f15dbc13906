#include "handshake/services.h"

#include "base/system.h"

namespace braid {
namespace {

// The program's own thread and NCCL's proxy both spin.
constexpr int kSpinningThreads = 2;
constexpr int kMostWorkers = 8;

}  // namespace

Services::Services(const Environment& environment, Log::Sink sink, const Clock& clock,
                   std::optional<EventLoop::Stepped> stepped)
    : log(std::move(sink)),
      settings(Settings::read(environment, log)),
      nccl(NcclSettings::read(environment, log)),
      tcpOptions(tcp::Options::choose(settings, nccl)),
      host(settings, nccl, log),
      cores_(Cores::ofProcess(environment, settings.sysfsRoot)),
      hostName_(hostName()),
      kernel_(readLine("/proc/sys/kernel/random/boot_id").value_or(hostName_)),
      pool(workersFor(1)),
      loop(clock, stepped) {
  fillRandom(std::as_writable_bytes(std::span(&process_, 1)));
}

int Services::workersFor(size_t ranksOnMachine) const {
  const int spare = cores_.share(static_cast<int>(ranksOnMachine)) - kSpinningThreads;
  return settings.tcpWorkers.value_or(std::clamp(spare, 0, kMostWorkers));
}

Introduction Services::introduce(std::span<const size_t> home) const {
  return {.host = hostName_,
          .kernel = kernel_,
          .process = process_,
          .forbidsTcp = settings.transport == TransportChoice::kVerbs,
          .eagerBytes = static_cast<uint32_t>(settings.tcpEagerBytes),
          .endpoints = host.describeEndpoints(home)};
}

void Services::meet(const Introduction& peer) {
  if (peer.kernel != kernel_ || peer.process == process_) return;
  neighbours_.insert(peer.process);
  pool.shrinkTo(workersFor(neighbours_.size() + 1));
}

verbs::Bundle::Spec Services::bundleSpec(size_t endpoint, const EndpointInfo& local, const Introduction& peer,
                                         const EndpointInfo& remote) {
  return {.port = &host.portOf(endpoint),
          .path = {.gidIndex = host.endpoints()[endpoint].gidIndex,
                   .localGid = local.subnet.address,
                   .remoteGid = remote.subnet.address,
                   .remoteLid = remote.lid,
                   .mtu = static_cast<ibv_mtu>(std::min(local.mtu, remote.mtu))},
          .far = local.far,
          .label = text("{} to {} on {}", local.label(), remote.label(), peer.host),
          .log = &log};
}

Route& Services::routeTo(size_t endpoint, const Address& remote) {
  return routes_.between(endpoint, remote, host.railOf(endpoint).nominalBytesPerSecond());
}

RouteUse Services::use(size_t endpoint, const Address& remote) {
  return {.bytes = &host.bytesOf(endpoint), .meter = &routeTo(endpoint, remote).meter};
}

RouteUse Services::use(const tcp::Socket& socket) {
  const Address address = socket.localAddress().address;
  std::optional<size_t> chosen;
  for (size_t endpoint = 0; endpoint < host.endpoints().size(); ++endpoint) {
    if (host.railOf(endpoint).isRdma()) continue;
    if (!chosen || host.endpoints()[endpoint].subnet.address == address) chosen = endpoint;
  }
  return use(*chosen, socket.peerAddress().address);
}

}  // namespace braid
