#include "handshake/services.h"

#include <sys/resource.h>

#include "base/system.h"

namespace braid {
namespace {

// The program's own thread and NCCL's proxy both spin.
constexpr int kSpinningThreads = 2;
constexpr int kMostWorkers = 8;

// What each packet carries beside its payload: RoCE v2's headers with Ethernet's framing. InfiniBand's are fewer.
constexpr double kPacketOverhead = 82;

// A TCP connection has its first stream beside its lane.
constexpr uint32_t kFirstDescriptors = 2;

uint64_t mostDescriptors() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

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
      cautions_(host.rails().size()),
      queuePairs_([this] { return mostQueuePairs(); }, 1),
      descriptors_(mostDescriptors, kFirstDescriptors),
      pool(workersFor(1)),
      loop(clock, stepped) {
  fillRandom(std::as_writable_bytes(std::span(&process_, 1)));
  for (size_t rail = 0; settings.groups.on && rail < host.rails().size(); ++rail)
    gates_.emplace_back(shareOf(rail), settings.groups.width);
}

// Processes don't coordinate their gates. Each starts from its even share of the rail, and measures the rest.
Window::Rail Services::shareOf(size_t rail) {
  const Rail& facts = host.rails()[rail];
  const auto rails = static_cast<int>(facts.isRdma() ? host.rdmaRails() : host.rails().size() - host.rdmaRails());
  const int sharers = std::max(1, cores_.launchedTogether / rails);
  const double payload = facts.isRdma() ? 128 << host.ports()[rail].attributes.active_mtu : 0;
  const double efficiency = facts.isRdma() ? payload / (payload + kPacketOverhead) : 1;
  return {facts.nominalBytesPerSecond() * efficiency / sharers, sharers, facts.isRdma() ? nullptr : &cautions_[rail]};
}

uint64_t Services::mostQueuePairs() const {
  int most = INT32_MAX;
  for (const verbs::Port& port : host.ports()) most = std::min(most, port.nic->limits().max_qp);
  return most;
}

void Services::relaxCautions(Time now) {
  for (Caution& caution : cautions_) caution.relax(now);
}

void Services::expect(int peers) {
  for (Gate& gate : gates_) gate.expect(peers);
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
  return routes_.between(endpoint, remote, host.railOf(endpoint).nominalBytesPerSecond(),
                         shareOf(host.endpoints()[endpoint].rail));
}

RouteUse Services::use(size_t endpoint, const Address& remote) {
  return {.bytes = &host.bytesOf(endpoint),
          .meter = &routeTo(endpoint, remote).meter,
          .gate = gates_.empty() ? nullptr : &gates_[host.endpoints()[endpoint].rail]};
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
