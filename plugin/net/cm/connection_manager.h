#pragma once

#include "common/topology/census.h"
#include "common/topology/cores.h"
#include "net/cm/dialer.h"
#include "net/cm/lane_budget.h"
#include "net/cm/listener.h"
#include "net/route/rail_table.h"
#include "net/telemetry/publisher.h"
#include "net/transport/tcp/worker_pool.h"

namespace braid {

class Acceptor;
class Connector;

// Makes a process's connections, and every lane that they ever have. Each end of one is a Session, which runs on the
// background thread and shares what is here: the listener, the dialer, the lane budgets and the TCP workers.
class ConnectionManager {
 public:
  // The event loop must stop before this goes.
  ConnectionManager(Host& itsHost, RailTable& itsRails, EventLoop& itsLoop, gpu::Staging& itsStaging,
                    telemetry::Totals& itsTotals, Log& itsLog, const Cores& cores, HostInfo self);

  void start();

  // With a new secret. `primary` are the rails that NCCL has chosen.
  Handle makeHandle(std::span<const size_t> primary);
  std::shared_ptr<const Secret> reserve(const Secret& group) { return listener_.reserve(group); }
  // Both return at once, and the handshake goes on in the background.
  std::shared_ptr<Acceptor> listen(std::span<const size_t> primary, const Secret& secret);
  std::shared_ptr<Connector> connect(std::span<const size_t> primary, const Handle& handle, int trafficClass);

  // Sorts completions and moves bytes for the connections that nobody polls. A control message then wakes its comm.
  void pollIdle();
  void onFork() { listener_.closeInChild(); }

  // The rest is for the sessions.

  LaneBudget& budget(bool rdma) { return rdma ? queuePairs_ : descriptors_; }
  // Ranks that have started since the last connection take their share of the cores.
  void shareCores();
  Duration connectTimeout() const { return std::chrono::milliseconds(host.settings.connectTimeoutMs); }
  Duration probeTimeout() const { return std::chrono::milliseconds(host.settings.probeTimeoutMs); }
  // This is for a route or a lane that the connection can do without.
  Duration shortProbeTimeout() const { return probeTimeout() / 5; }

  Host& host;
  RailTable& rails;
  EventLoop& loop;
  gpu::Staging& staging;
  telemetry::Totals& totals;
  Log& log;
  const tcp::SocketOptions socketOptions;

 private:
  HostInfo describeHost(std::span<const size_t> primary);
  int affordableWorkers() const;

  const Cores cores_;
  const Census census_{cores_.affinityDigest};
  Time nextCensus_{};
  const HostInfo self_;
  std::atomic<uint64_t> connections_{0};
  LaneBudget queuePairs_;
  LaneBudget descriptors_;
  Listener listener_;

 public:
  Dialer dialer;
  tcp::WorkerPool workers;
};

}  // namespace braid
