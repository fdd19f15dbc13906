#include "engine/engine.h"

namespace braid {
namespace {

// Nothing on the fast path waits for a tick: it serves callers that have stopped calling, and finds peers that left.
constexpr auto kTickPeriod = std::chrono::milliseconds(10);
constexpr auto kSweepPeriod = std::chrono::seconds(1);

}  // namespace

Engine::Engine(const Environment& environment, Log::Sink sink, const Clock& clock,
               std::optional<EventLoop::Stepped> stepped)
    : clock_(clock),
      services_(environment, std::move(sink), clock, stepped),
      devices_(services_.host, services_.nccl),
      doorway_(services_) {
  log().info("version {}, {}, tuner none", BRAID_VERSION, services_.host.summary());
  doorway_.open();
  services_.loop.spawn([this] { return tickForEver(); });
  services_.loop.spawn([this] { return sweepDialsForEver(); });
  for (verbs::Nic* nic : services_.host.nics()) services_.loop.spawn([this, nic] { return watch(*nic); });
}

Engine::~Engine() { services_.loop.stop(); }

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
    const Introduction mine = services_.introduce(devices_.at(device).rails);
    dials_[peer.secret] = {client, dial(services_, peer, mine, trafficClass)};
    return nullptr;
  }
  auto established = pending.mapped().state->take();
  if (!established) {
    dials_.insert(std::move(pending));
    return nullptr;
  }
  lock.unlock();
  established->lanes->confirm();
  return adopt(std::make_unique<Sender>(std::move(*established), services_.settings.slicing, clock_));
}

Receiver* Engine::accept(ListenerId listener) {
  std::unique_lock lock(pendingMutex_);
  const auto found = listeners_.find(listener);
  if (found == listeners_.end()) throw Error(Fault::kUsage, "accept was called on a closed listener");
  auto established = found->second.state->outcome.take();
  lock.unlock();
  return established ? adopt(std::make_unique<Receiver>(std::move(*established), clock_)) : nullptr;
}

template <typename T>
T* Engine::adopt(std::unique_ptr<T> connection) {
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
  connection->drain();
  if (last) reportBytes();
}

void Engine::forget(const Client* client) {
  const auto isTheirs = [&](const auto& entry) { return entry.second.client == client; };
  const std::lock_guard lock(pendingMutex_);
  for (const auto& entry : listeners_) {
    if (isTheirs(entry)) entry.second.state->withdrawn = true;
  }
  std::erase_if(listeners_, isTheirs);
  std::erase_if(dials_, isTheirs);
}

void Engine::prepareForExit() {
  const std::lock_guard lock(connectionsMutex_);
  for (const auto& connection : connections_) connection->drain();
  if (!connections_.empty()) reportBytes();
}

void Engine::reportBytes() {
  log().info("bytes sent/received: {}", services_.host.byteCounts());
  const uint64_t added = services_.lanesAdded;
  const uint64_t replaced = services_.lanesReplaced;
  if (added + replaced != 0) log().info("lanes added/replaced: {}/{}", added, replaced);
}

// NCCL never comes back for a dial that lost to another. Its listener closes, and that is the sign to let go.
Task<> Engine::sweepDialsForEver() {
  const auto hasNoPeer = [](Established<SendLanes>& established) {
    try {
      return established.lanes->peerLeft();
    } catch (const Error&) {
      return true;
    }
  };
  while (true) {
    co_await services_.loop.sleep(kSweepPeriod);
    const std::lock_guard lock(pendingMutex_);
    std::erase_if(dials_, [&](const auto& entry) { return entry.second.state->holds(hasNoPeer); });
  }
}

Task<> Engine::watch(verbs::Nic& nic) {
  do {
    co_await services_.loop.readable(nic.eventDescriptor(), Time::max());
  } while (nic.takeEvents(log()));
}

Task<> Engine::tickForEver() {
  while (true) {
    co_await services_.loop.sleep(kTickPeriod);
    const Time now = clock_.now();
    services_.relaxCautions(now);
    const std::lock_guard lock(connectionsMutex_);
    for (const auto& connection : connections_) connection->tick(now);
  }
}

}  // namespace braid
