#include "handshake/services.h"

#include <sys/resource.h>

#include "net/telemetry/self.h"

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

Task<> destroy(EventLoop& loop, verbs::Bundle::Remains remains) {
  const std::function<void()> clear = [&] { remains.clear(); };
  try {
    co_await loop.offload(clear);
  } catch (const std::exception&) {
    remains.clear();  // there was no thread to be had
  }
}

}  // namespace

Services::Services(const Environment& environment, Log::Sink sink, const Clock& clock,
                   std::optional<EventLoop::Stepped> stepped, std::unique_ptr<gpu::Staging> ownStaging,
                   std::string tunerDigest)
    : log(std::move(sink)),
      settings(Settings::read(environment, log)),
      nccl(NcclSettings::read(environment, log)),
      tcpOptions(tcp::Options::choose(settings, nccl)),
      host(settings, nccl, log),
      self(watch::identifySelf(environment)),
      staging(ownStaging ? std::move(ownStaging) : gpu::Staging::make(settings.cudaLibrary)),
      surroundings{.clock = clock,
                   .log = log,
                   .staging = *staging,
                   .counts = faultCounts,
                   .faults = {settings.failover, std::chrono::milliseconds(settings.silenceMs),
                              std::chrono::milliseconds(settings.routeTimeoutMs)},
                   .maySplit = settings.slicing,
                   .outputs = &outputs},
      cores_(Cores::ofProcess(environment, settings.sysfsRoot)),
      tunerDigest_(std::move(tunerDigest)),
      cautions_(host.rails().size()),
      queuePairs_([this] { return mostQueuePairs(); }, 1),
      descriptors_(mostDescriptors, kFirstDescriptors),
      pool(affordableWorkers()),
      loop(clock, stepped) {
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

int Services::affordableWorkers() const {
  const int spare = cores_.share(census_.count()) - kSpinningThreads;
  // With every core taken, any other thread of the job holds up a spinning one for a whole time slice.
  return settings.tcpWorkers.value_or(std::clamp(spare > 1 ? spare - 1 : spare, 0, kMostWorkers));
}

Introduction Services::introduce(std::span<const size_t> home) {
  return {.host = std::string(self.host.view()),
          .process = self.process,
          .forbidsTcp = settings.transport == TransportChoice::kVerbs,
          .eagerBytes = static_cast<uint32_t>(settings.tcpEagerBytes),
          .endpoints = host.describeEndpoints(home),
          .tunerDigest = tunerDigest_,
          .pid = self.pid,
          .rank = self.rank,
          .connection = self.process + ++introductions_};
}

void Services::shareCores() { pool.shrinkTo(affordableWorkers()); }

verbs::Bundle::Spec Services::bundleSpec(const Ends& ends, std::shared_ptr<verbs::AdvertRing> ring) {
  return {.port = &host.portOf(ends.endpoint),
          .path = {.gidIndex = host.endpoints()[ends.endpoint].gidIndex,
                   .localGid = ends.local.subnet.address,
                   .remoteGid = ends.remote.subnet.address,
                   .remoteLid = ends.remote.lid,
                   .mtu = static_cast<ibv_mtu>(std::min(ends.local.mtu, ends.remote.mtu))},
          .far = ends.local.far,
          .label = routeTo(ends).health.label(),
          .log = &log,
          .dispose =
              [this](verbs::Bundle::Remains remains) {
                loop.spawn([this, held = std::make_shared<verbs::Bundle::Remains>(std::move(remains))] {
                  return destroy(loop, std::move(*held));
                });
              },
          .ring = std::move(ring)};
}

Route& Services::routeTo(const Ends& ends) {
  const Address& remote = ends.remote.subnet.address;
  if (Route* known = knownRoute(ends.endpoint, remote)) return *known;
  const Route::Facts facts{.label = text("{} to {} on {}", ends.local.label(), ends.remote.label(), ends.peer),
                           .railName = ends.local.name,
                           .nominalRate = host.railOf(ends.endpoint).nominalBytesPerSecond(),
                           .share = shareOf(host.endpoints()[ends.endpoint].rail),
                           .rail = &host.stateOf(ends.endpoint)};
  return routes_.add(ends.endpoint, remote, facts, log);
}

RouteUse Services::use(const Ends& ends, uint32_t lanes) {
  Route& route = routeTo(ends);
  RouteUse use{.bytes = &host.bytesOf(ends.endpoint),
               .meter = &route.meter,
               .health = &route.health,
               .gate = gates_.empty() ? nullptr : &gates_[host.endpoints()[ends.endpoint].rail],
               .lanes = lanes,
               .far = ends.local.far || ends.remote.far,
               .staged = ends.local.far || ends.local.link == Link::kIp};
  use.remote.set(ends.remote.name);
  return use;
}

RailBytes& Services::bytesOf(const tcp::Socket& socket) {
  const Address address = socket.localAddress().address;
  std::optional<size_t> chosen;
  for (size_t endpoint = 0; endpoint < host.endpoints().size(); ++endpoint) {
    if (host.railOf(endpoint).isRdma()) continue;
    if (!chosen || host.endpoints()[endpoint].subnet.address == address) chosen = endpoint;
  }
  return host.bytesOf(*chosen);
}

}  // namespace braid
