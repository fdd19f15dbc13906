#pragma once

#include "common/event_loop.h"
#include "common/topology/census.h"
#include "common/topology/cores.h"
#include "handshake/host.h"
#include "handshake/messages.h"
#include "net/established.h"
#include "route/lane_budget.h"
#include "route/route_table.h"
#include "tcp/socket.h"
#include "tcp/worker_pool.h"
#include "verbs/bundle.h"

namespace braid {

class Envoy;

// What all handshakes of a process work with.
class Services {
 public:
  Services(const Environment& environment, Log::Sink sink, const Clock& clock,
           std::optional<EventLoop::Stepped> stepped, std::unique_ptr<gpu::Staging> ownStaging,
           std::string tunerDigest);

  // This host, for a connection on the rails `home`. Its IP endpoints still lack their listeners' ports.
  Introduction introduce(std::span<const size_t> home);

  // Ranks that have started since the last connection take their share of the cores.
  void shareCores();

  // The two ends of a route.
  struct Ends {
    size_t endpoint;  // this host's
    const EndpointInfo& local;
    const EndpointInfo& remote;
    const std::string& peer;
  };

  verbs::Bundle::Spec bundleSpec(const Ends& ends, std::shared_ptr<verbs::AdvertRing> ring);
  Route& routeTo(const Ends& ends);
  // Null if no connection has had it, or tried it.
  Route* knownRoute(size_t endpoint, const Address& remote) { return routes_.find(endpoint, remote); }

  // What both ends of a connection need to know of a route.
  RouteUse use(const Ends& ends, uint32_t lanes);
  // The counters of the rail that a stream is on.
  RailBytes& bytesOf(const tcp::Socket& socket);

  LaneBudget& budget(bool rdma) { return rdma ? queuePairs_ : descriptors_; }

  // NCCL's forecast of how many peers will send at once.
  void expect(int peers);

  void relaxCautions(Time now);
  void compareRails(Time now) { routes_.compareRails(log, now); }

  Duration probeTimeout() const { return std::chrono::milliseconds(settings.probeTimeoutMs); }

  // For a route or a lane that the connection can do without.
  Duration laterProbeTimeout() const { return probeTimeout() / 5; }

  // How long to retry resolving a peer's address. One dead route of several must not hold up the rest for long.
  Duration retryTime(size_t offered) const {
    return offered == 1 ? std::chrono::milliseconds(settings.connectTimeoutMs) : laterProbeTimeout();
  }

  Log log;
  const Settings settings;
  const NcclSettings nccl;
  const tcp::Options tcpOptions;
  Host host;
  const watch::Identity self;

  // Lanes that this process has opened, and replaced, as a sender under way.
  std::atomic<uint64_t> lanesAdded{0};
  std::atomic<uint64_t> lanesReplaced{0};

  FaultCounts faultCounts;
  watch::Outputs outputs;  // set before the first connection
  const std::unique_ptr<gpu::Staging> staging;
  const Surroundings surroundings;

  // The background thread's: the connections under way, by their handles' secrets.
  std::map<std::pair<Secret, End>, std::weak_ptr<Envoy>> envoys;

 private:
  Window::Rail shareOf(size_t rail);
  uint64_t mostQueuePairs() const;
  int affordableWorkers() const;

  const Cores cores_;
  const Census census_{cores_.affinityDigest};
  const std::string tunerDigest_;
  std::atomic<uint64_t> introductions_{0};
  std::deque<Caution> cautions_;  // for each rail
  RouteTable routes_;
  std::deque<Gate> gates_;  // for each rail, unless groups are off
  LaneBudget queuePairs_;
  LaneBudget descriptors_;

 public:
  tcp::WorkerPool pool;
  EventLoop loop;  // last, so that its tasks end first
};

}  // namespace braid
