#include "engine/engine.h"

#include <thread>

#include "net/telemetry/self.h"

namespace braid {
namespace {

// Nothing on the fast path waits for a tick: it serves callers that have stopped calling, and finds faults.
constexpr auto kTickPeriod = std::chrono::milliseconds(10);
constexpr auto kSweepPeriod = std::chrono::seconds(1);
constexpr auto kDrainPause = std::chrono::microseconds(100);

// NCCL passes its callback and handles whether or not it has loaded a profiler.
bool wantsProfiler(Profiling choice, const Environment& environment) {
  const std::string named = lowercase(environment.get("NCCL_PROFILER_PLUGIN"));
  return choice == Profiling::kAuto ? !named.empty() && named != "none" : choice == Profiling::kOn;
}

}  // namespace

Engine::Engine(const Environment& environment, Log::Sink sink, const Clock& clock,
               std::optional<EventLoop::Stepped> stepped, std::unique_ptr<gpu::Staging> staging,
               const TunerLabel& tuner)
    : clock_(clock),
      stepped_(stepped.has_value()),
      services_(environment, std::move(sink), clock, stepped, std::move(staging), tuner.digest),
      profiles_(wantsProfiler(services_.settings.profiling, environment)),
      publisher_(services_, /*isReal=*/!stepped_),
      devices_(services_.host, services_.nccl),
      doorway_(services_),
      railWatch_(services_) {
  log().info("version {}, {}, tuner {}", watch::braidVersion(), services_.host.summary(), tuner.description);
  doorway_.open();
  services_.loop.spawn([this] { return tickForEver(); });
  services_.loop.spawn([this] { return sweepForEver(); });
  railWatch_.start();
}

Engine::~Engine() { services_.loop.stop(); }

void Engine::offerProfiler(const Client* client, std::shared_ptr<const watch::Profiler> profiler) {
  const std::lock_guard lock(pendingMutex_);
  if (profiles_) profilers_[client] = std::move(profiler);
}

std::shared_ptr<const watch::Profiler> Engine::profilerOf(const Client* client) {
  const std::lock_guard lock(pendingMutex_);
  const auto found = profilers_.find(client);
  return found != profilers_.end() ? found->second : nullptr;
}

Engine::ListenerId Engine::listen(const Client* client, int device, std::span<std::byte, Handle::kBytes> handle) {
  Handle made;
  auto invitation = doorway_.invite(services_.introduce(devices_.at(device).rails), made);
  made.store(handle);
  const std::lock_guard lock(pendingMutex_);
  listeners_[++lastListener_] = {client, std::move(invitation)};
  return lastListener_;
}

void Engine::closeListener(ListenerId listener) {
  const std::lock_guard lock(pendingMutex_);
  if (const auto closed = listeners_.extract(listener)) closed.mapped().state->withdrawn = true;
}

Sender* Engine::connect(const Client* client, int device, std::span<const std::byte, Handle::kBytes> handle,
                        int trafficClass) {
  const Handle peer = Handle::load(handle);
  std::unique_lock lock(pendingMutex_);
  auto pending = dials_.extract(peer.secret);  // it stays out if it has ended, well or badly
  if (!pending) {
    const Introduction mine = doorway_.withPorts(services_.introduce(devices_.at(device).rails));
    dials_[peer.secret] = {client, dial(services_, peer, mine, trafficClass)};
    return nullptr;
  }
  auto established = pending.mapped().state->take();
  if (!established) {
    dials_.insert(std::move(pending));
    return nullptr;
  }
  lock.unlock();
  established->main.lanes->confirm();
  return adopt(std::make_unique<Sender>(std::move(*established), services_.surroundings), client);
}

Receiver* Engine::accept(ListenerId listener) {
  std::unique_lock lock(pendingMutex_);
  const auto found = listeners_.find(listener);
  if (found == listeners_.end()) throw Error(Fault::kUsage, "accept was called on a closed listener");
  auto established = found->second.state->outcome.take();
  const Client* const client = found->second.client;
  lock.unlock();
  if (!established) return nullptr;
  return adopt(std::make_unique<Receiver>(std::move(*established), services_.surroundings), client);
}

template <typename T>
T* Engine::adopt(std::unique_ptr<T> connection, const Client* client) {
  connection->beWatched(profilerOf(client));
  T* const plain = connection.get();
  const std::lock_guard lock(connectionsMutex_);
  connections_.push_back(std::move(connection));
  return plain;
}

void Engine::close(Connection* connection) {
  std::unique_lock lock(connectionsMutex_);
  const auto found = std::find_if(connections_.begin(), connections_.end(),
                                  [&](const auto& open) { return open.get() == connection; });
  if (found == connections_.end()) throw Error(Fault::kUsage, "a connection was closed twice");
  const std::unique_ptr<Connection> closing = std::move(*found);
  connections_.erase(found);
  const bool last = connections_.empty();
  lock.unlock();
  drain({&connection, 1});
  if (!last) return;
  reportBytes();
  // Python's multiprocessing, for one, ends its workers without the exit handlers.
  connection->traceUnfinished();
  if (publisher_.trace() != nullptr) publisher_.trace()->flush();
}

void Engine::drain(std::span<Connection* const> closing) {
  std::vector<Connection*> left(closing.begin(), closing.end());
  while (std::erase_if(left, std::mem_fn(&Connection::drain)), !left.empty() && !stepped_) {
    std::this_thread::sleep_for(kDrainPause);
    pollForIdleConnections();
  }
}

void Engine::forget(const Client* client) {
  const auto isTheirs = [&](const auto& entry) { return entry.second.client == client; };
  const std::lock_guard lock(pendingMutex_);
  for (const auto& entry : listeners_) {
    if (isTheirs(entry)) entry.second.state->withdrawn = true;
  }
  std::erase_if(listeners_, isTheirs);
  std::erase_if(dials_, isTheirs);
  profilers_.erase(client);
}

void Engine::prepareForExit() {
  const std::lock_guard lock(connectionsMutex_);
  std::vector<Connection*> open;
  open.reserve(connections_.size());
  for (const auto& connection : connections_) open.push_back(connection.get());
  drain(open);
  if (!connections_.empty()) reportBytes();
  for (Connection* connection : open) connection->traceUnfinished();
  if (publisher_.trace() != nullptr) publisher_.trace()->flushForExit();
}

void Engine::reportBytes() {
  log().info("bytes sent/received: {}", services_.host.byteCounts());
  const uint64_t added = services_.lanesAdded;
  const uint64_t replaced = services_.lanesReplaced;
  if (added + replaced != 0) log().info("lanes added/replaced: {}/{}", added, replaced);
  const FaultCounts& faults = services_.faultCounts;
  if (faults.fences != 0)
    log().info("routes fenced/slices replayed: {}/{}", faults.fences.load(), faults.replays.load());
}

// NCCL never comes back for a dial that lost to another. Its listener closes, and that is the sign to let go.
Task<> Engine::sweepForEver() {
  const auto hasNoPeer = [](const Established<SendLanes>& link) { return link.main.lanes->hangup() != Hangup::kNone; };
  while (true) {
    co_await services_.loop.sleep(kSweepPeriod);
    railWatch_.recheck();
    publisher_.publish(clock_.now());
    const std::lock_guard lock(pendingMutex_);
    std::erase_if(dials_, [&](const auto& entry) { return entry.second.state->holds(hasNoPeer); });
  }
}

// A note wakes its connection, even if that has nothing to do.
void Engine::pollForIdleConnections() {
  for (const verbs::Port& port : services_.host.ports()) port.nic->pollCompletions();
  services_.pool.catchUp();
}

Task<> Engine::tickForEver() {
  if (!stepped_) services_.pool.excuseThisThread();
  while (true) {
    co_await services_.loop.sleep(kTickPeriod);
    const Time now = clock_.now();
    services_.relaxCautions(now);
    services_.compareRails(now);
    pollForIdleConnections();
    // An exit that drains holds the lock, and needs this thread meanwhile.
    const std::unique_lock lock(connectionsMutex_, std::try_to_lock);
    for (size_t i = 0; lock && i < connections_.size(); ++i) connections_[i]->tick(now);
    publisher_.tick(now);
  }
}

}  // namespace braid
