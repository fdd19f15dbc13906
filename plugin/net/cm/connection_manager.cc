#include "net/cm/connection_manager.h"

#include "common/system.h"
#include "net/cm/acceptor.h"
#include "net/cm/connector.h"

namespace braid {
namespace {

// The program's own thread and NCCL's proxy both spin.
constexpr int kSpinningThreads = 2;
constexpr int kMostWorkers = 8;
constexpr auto kCensusPause = std::chrono::milliseconds(10);
// A TCP connection has its control channel beside its lane.
constexpr uint32_t kFirstDescriptors = 2;

uint64_t mostQueuePairs(const Host& host) {
  int most = INT32_MAX;
  for (const verbs::Port& port : host.ports()) most = std::min(most, port.nic->limits().max_qp);
  return most;
}

}  // namespace

ConnectionManager::ConnectionManager(Host& itsHost, RailTable& itsRails, EventLoop& itsLoop, gpu::Staging& itsStaging,
                                     telemetry::Totals& itsTotals, Log& itsLog, const Cores& cores, HostInfo self)
    : host(itsHost),
      rails(itsRails),
      loop(itsLoop),
      staging(itsStaging),
      totals(itsTotals),
      log(itsLog),
      socketOptions(tcp::SocketOptions::choose(host.settings, host.nccl)),
      cores_(cores),
      self_(std::move(self)),
      queuePairs_([this] { return mostQueuePairs(host); }, 1),
      descriptors_(mostDescriptors, kFirstDescriptors),
      listener_(host, socketOptions, loop, log),
      dialer(socketOptions, host.nccl, loop, log),
      workers(affordableWorkers(), loop.clock(), log) {}

void ConnectionManager::start() {
  workers.exempt(loop.thread());
  listener_.start();
}

HostInfo ConnectionManager::describeHost(std::span<const size_t> primary) {
  HostInfo mine = self_;
  mine.forbidsTcp = host.settings.transport == TransportChoice::kVerbs;
  mine.failover = host.settings.failover;
  mine.eagerBytes = host.settings.tcpEagerBytes;
  mine.endpoints = host.describeEndpoints(primary);
  mine.connection = mine.process + ++connections_;
  listener_.addPorts(mine.endpoints);
  return mine;
}

Handle ConnectionManager::makeHandle(std::span<const size_t> primary) {
  // Not all may fit. The peer is sure to reach the address of NCCL's bootstrap.
  std::vector<EndpointInfo> best = host.describeEndpoints(primary);
  listener_.addPorts(best);
  std::ranges::stable_sort(best, {}, [](const EndpointInfo& endpoint) {
    return std::tuple(endpoint.down, endpoint.preference != Preference::kPrimary, !endpoint.bootstrap);
  });
  Handle handle;
  for (const EndpointInfo& endpoint : best) {
    for (const uint16_t port : {endpoint.port, endpoint.devicePort}) {
      if (port != 0) handle.addresses.push_back({endpoint.subnet.address, port});
    }
  }
  fillRandom(handle.secret);
  return handle;
}

std::shared_ptr<Acceptor> ConnectionManager::listen(std::span<const size_t> primary, const Secret& secret) {
  auto acceptor = std::make_shared<Acceptor>(*this, secret, describeHost(primary));
  listener_.add(secret, End::kReceiver, acceptor);
  return acceptor;
}

std::shared_ptr<Connector> ConnectionManager::connect(std::span<const size_t> primary, const Handle& handle,
                                                      int trafficClass) {
  auto connector = std::make_shared<Connector>(*this, handle.secret, describeHost(primary), trafficClass);
  listener_.add(handle.secret, End::kSender, connector);
  loop.spawn([connector, handle] { return Connector::run(connector, handle.addresses); });
  return connector;
}

void ConnectionManager::pollIdle() {
  for (const verbs::Port& port : host.ports()) port.nic->pollCompletions();
  workers.catchUp();
}

// A census takes a system call for each process, so a burst of connections shares one.
void ConnectionManager::shareCores() {
  if (workers.workers() == 0 || loop.now() < nextCensus_) return;
  nextCensus_ = loop.now() + kCensusPause;
  workers.shrinkTo(affordableWorkers());
}

int ConnectionManager::affordableWorkers() const {
  const int spare = cores_.share(census_.count()) - kSpinningThreads;
  return host.settings.tcpWorkers.value_or(std::clamp(spare, 0, kMostWorkers));
}

}  // namespace braid
