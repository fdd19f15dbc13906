#pragma once

#include <set>

#include "base/event_loop.h"
#include "handshake/host.h"
#include "handshake/messages.h"
#include "net/connection.h"
#include "route/lane_budget.h"
#include "route/route_table.h"
#include "tcp/socket.h"
#include "tcp/worker_pool.h"
#include "topology/cores.h"
#include "verbs/bundle.h"

namespace braid {

class Annex;

// What all handshakes of a process work with.
class Services {
 public:
  Services(const Environment& environment, Log::Sink sink, const Clock& clock,
           std::optional<EventLoop::Stepped> stepped);

  // This host, for a connection on the rails `home`. Its IP endpoints still lack their ports.
  Introduction introduce(std::span<const size_t> home) const;

  // For the background thread. A peer on this machine takes its share of the cores.
  void meet(const Introduction& peer);

  // One end of a verbs route.
  verbs::Bundle::Spec bundleSpec(size_t endpoint, const EndpointInfo& local, const Introduction& peer,
                                 const EndpointInfo& remote);

  Route& routeTo(size_t endpoint, const Address& remote);

  // The counters, the meter and the gate of a route, or of the route that a stream is on.
  RouteUse use(size_t endpoint, const Address& remote);
  RouteUse use(const tcp::Socket& socket);

  LaneBudget& budget(bool rdma) { return rdma ? queuePairs_ : descriptors_; }

  // NCCL's forecast of how many peers will send at once.
  void expect(int peers);

  void relaxCautions(Time now);

  Duration probeTimeout() const { return std::chrono::milliseconds(settings.probeTimeoutMs); }

  Duration laterLanePatience() const { return probeTimeout() / 5; }

  // How long to retry resolving a peer's address. One dead route of several must not hold up the rest for long.
  Duration retryTime(size_t offered) const {
    return offered == 1 ? std::chrono::milliseconds(settings.connectTimeoutMs) : probeTimeout() / 5;
  }

  Log log;
  const Settings settings;
  const NcclSettings nccl;
  const tcp::Options tcpOptions;
  Host host;

  // Lanes that this process has opened, and replaced, as a sender under way.
  std::atomic<uint64_t> lanesAdded{0};
  std::atomic<uint64_t> lanesReplaced{0};

  // The background thread's: the connections that take more lanes, by their handles' secrets.
  std::map<Secret, std::weak_ptr<Annex>> annexes;

 private:
  Window::Rail shareOf(size_t rail);
  uint64_t mostQueuePairs() const;
  int workersFor(size_t ranksOnMachine) const;

  const Cores cores_;
  const std::string hostName_;
  const std::string kernel_;
  uint64_t process_ = 0;
  std::set<uint64_t> neighbours_;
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
