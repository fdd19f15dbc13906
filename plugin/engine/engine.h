#pragma once

#include <map>
#include <vector>

#include "engine/devices.h"
#include "engine/publisher.h"
#include "engine/rail_watch.h"
#include "handshake/dialer.h"
#include "handshake/doorway.h"
#include "net/receiver.h"
#include "net/sender.h"

namespace braid {

// One NCCL communicator's view of the engine.
struct Client {
  int trafficClass = -1;
};

// All that the engine knows of the process's tuner.
struct TunerLabel {
  std::string description = "none";  // for the log
  std::string digest = "none";       // a peer with another is refused
};

// All of Braid's networking for one process. It knows nothing of NCCL's ABI, and any thread may call it.
class Engine {
 public:
  using ListenerId = uint64_t;

  // `staging` replaces CUDA's.
  Engine(const Environment& environment, Log::Sink sink, const Clock& clock,
         std::optional<EventLoop::Stepped> stepped = std::nullopt, std::unique_ptr<gpu::Staging> staging = nullptr,
         const TunerLabel& tuner = {});
  ~Engine();

  Devices& devices() { return devices_; }
  Log& log() { return services_.log; }

  // Does the background work of an engine that was made without a thread.
  void step() { services_.loop.step(); }

  // NCCL's forecast of how many peers will send at once.
  void expect(int peers) { services_.expect(peers); }

  // For the connections that `client` makes from now on. It is ignored unless the settings ask for it.
  void offerProfiler(const Client* client, std::shared_ptr<const watch::Profiler> profiler);

  ListenerId listen(const Client* client, int device, std::span<std::byte, Handle::kBytes> handle);
  void closeListener(ListenerId listener);

  // Both return null until the handshake is over; the caller asks again.
  Sender* connect(const Client* client, int device, std::span<const std::byte, Handle::kBytes> handle,
                  int trafficClass);
  Receiver* accept(ListenerId listener);

  // Waits up to a second for what the peer still needs. Without a thread, the caller polls drain() first.
  void close(Connection* connection);

  // Drops the listeners and half-built connections of a client, which NCCL never closes.
  void forget(const Client* client);

  // For a process that exits with open connections.
  void prepareForExit();

 private:
  template <typename T>
  struct Pending {
    const Client* client = nullptr;
    std::shared_ptr<T> state;
  };

  template <typename T>
  T* adopt(std::unique_ptr<T> connection, const Client* client);
  std::shared_ptr<const watch::Profiler> profilerOf(const Client* client);
  void reportBytes();
  void drain(std::span<Connection* const> closing);
  void pollForIdleConnections();
  Task<> sweepForEver();
  Task<> tickForEver();

  const Clock& clock_;
  const bool stepped_;
  Services services_;
  const bool profiles_;
  Publisher publisher_;
  Devices devices_;
  Doorway doorway_;
  RailWatch railWatch_;

  std::mutex pendingMutex_;
  std::map<ListenerId, Pending<Invitation>> listeners_;
  std::map<Secret, Pending<Dialing>> dials_;
  ListenerId lastListener_ = 0;
  std::map<const Client*, std::shared_ptr<const watch::Profiler>> profilers_;

  std::mutex connectionsMutex_;
  std::vector<std::unique_ptr<Connection>> connections_;  // oldest first, so that a simulation repeats
};

}  // namespace braid
