#pragma once

#include <set>

#include "net/cm/acceptor.h"
#include "net/cm/connector.h"
#include "net/cm/link_monitor.h"
#include "net/devices.h"
#include "net/recv_comm.h"
#include "net/send_comm.h"

namespace braid {

// Tells NCCL's communicators apart.
using ClientId = uint32_t;

// All that the engine knows of the process's tuner.
struct TunerLabel {
  std::string description = "none";  // for the log
  std::string digest = "none";       // a peer with another is refused
};

// The root of all of Braid's networking in one process. It owns the rails, the background thread, the connection
// manager and the comms. It knows nothing of NCCL's ABI, and any thread may call it.
class Engine {
 public:
  using ListenerId = uint64_t;

  // A `stepped` engine runs in virtual time, beside others in one process. It has no thread, and publishes nothing.
  // `staging` replaces CUDA's.
  Engine(const Environment& environment, Log::Sink sink, const Clock& clock,
         std::optional<EventLoop::Stepped> stepped = std::nullopt, std::unique_ptr<gpu::Staging> staging = nullptr,
         const TunerLabel& tuner = {});
  ~Engine();

  Devices& devices() { return devices_; }
  Log& log() { return log_; }
  gpu::Staging& staging() { return *staging_; }
  const Clock& clock() const { return clock_; }
  bool isStepped() const { return stepped_; }
  bool hasRdma() const { return host_.hasActiveRdma(); }
  // Whether all goes over TCP, and the user has not said that this is meant.
  bool fellBackToTcp() const { return !host_.hasActiveRdma() && settings_.transport != TransportChoice::kTcp; }

  // Does the background work of a stepped engine.
  void step() { loop_.step(); }

  ClientId addClient() { return ++lastClient_; }
  // Passes on NCCL's forecast of how many peers will send at once.
  void expect(int peers) { rails_.expect(peers); }
  // This is for the connections that `client` makes from now on. It is ignored unless the settings ask for it.
  void offerProfiler(ClientId client, std::shared_ptr<const telemetry::Profiler> profiler);

  ListenerId listen(ClientId client, int device, std::span<std::byte, Handle::kBytes> handle);
  // For a handle that many peers share. They wait while its secret is reserved, and each then needs its own listener.
  std::shared_ptr<const Secret> reserve(int device, std::span<std::byte, Handle::kBytes> handle);
  ListenerId listen(ClientId client, int device, const Secret& secret);
  void closeListener(ListenerId listener);

  // Both return null until the handshake is over, and the caller asks again.
  SendComm* connect(ClientId client, int device, std::span<const std::byte, Handle::kBytes> handle, int trafficClass);
  RecvComm* accept(ListenerId listener);

  // Waits up to a second for what the peer still needs, and leaves the rest to the background thread. With a stepped
  // engine, the caller polls drain() first.
  void close(Comm* comm);
  // Drops the listeners and half-built connections of a client, which NCCL never closes.
  void forget(ClientId client);
  // Waits for what the peers still need, since nothing sends it after an exit. A job that has failed waits only
  // briefly.
  void prepareForExit(bool succeeded);
  // For a forked child, which has none of the threads. It takes no lock.
  void onFork() { connectionManager_.onFork(); }
  // The line that ends a job's log, or nothing if this process has none to write.
  std::string summary();

 private:
  template <typename SessionType>
  struct Pending {
    ClientId client = 0;
    std::shared_ptr<SessionType> session;
  };

  struct Established {
    ClientId client = 0;
    std::unique_ptr<Comm> comm;
  };

  template <typename CommType>
  CommType* addComm(const std::shared_ptr<Connection>& connection, ClientId client);
  void reportTotals();
  void flushIncidents();
  bool drain(std::span<Comm* const> closing, Comm::Drain kind);
  void drainForExit(std::span<Comm* const> open, bool succeeded);
  void dropLingering(const std::function<bool(const Established&)>& isOver);
  Task<> sweepForEver();
  Task<> tickForEver();

  const Clock& clock_;
  const bool stepped_;
  Log log_;
  const Settings settings_;
  const NcclSettings nccl_;
  const Cores cores_;
  const telemetry::Identity self_;
  const bool profiles_;
  Host host_;
  Devices devices_;
  RailTable rails_;
  telemetry::Publisher publisher_;
  const std::unique_ptr<gpu::Staging> staging_;
  EventLoop loop_;
  ConnectionManager connectionManager_;
  LinkMonitor linkMonitor_;

  std::atomic<ClientId> lastClient_{0};
  std::mutex pendingMutex_;
  std::map<ListenerId, Pending<Acceptor>> listeners_;
  std::map<Secret, Pending<Connector>> dials_;
  ListenerId lastListener_ = 0;
  std::map<ClientId, std::shared_ptr<const telemetry::Profiler>> profilers_;

  std::mutex commsMutex_;
  std::vector<Established> comms_;      // oldest first, so that a simulation repeats
  std::vector<Established> lingering_;  // closed, while their peers are out of reach
  std::set<ClientId> aborting_;         // they have closed a comm with requests unmet, and opened none since
};

}  // namespace braid
