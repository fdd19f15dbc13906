#include "net/engine.h"

#include <algorithm>

#include "net/cm/downgrade.h"
#include "net/telemetry/self.h"
#include "net/telemetry/summary.h"

namespace braid {
namespace {

// Nothing on the fast path waits for a tick: it serves callers that have stopped calling, and finds faults.
constexpr auto kTickPeriod = std::chrono::milliseconds(10);
constexpr auto kSweepPeriod = std::chrono::seconds(1);
constexpr auto kDrainPause = std::chrono::microseconds(100);
constexpr auto kUnremarkableExit = std::chrono::seconds(2);

// NCCL passes its callback and handles whether or not it has loaded a profiler.
bool wantsProfiler(AutoSwitch choice, const Environment& environment) {
  const std::string named = lowercase(environment.get("NCCL_PROFILER_PLUGIN"));
  return choice == AutoSwitch::kAuto ? !named.empty() && named != "none" : choice == AutoSwitch::kOn;
}

}  // namespace

Engine::Engine(const Environment& environment, Log::Sink sink, const Clock& clock,
               std::optional<EventLoop::Stepped> stepped, std::unique_ptr<gpu::Staging> staging,
               const TunerLabel& tuner)
    : clock_(clock),
      stepped_(stepped.has_value()),
      log_(std::move(sink)),
      settings_(Settings::read(environment, log_)),
      nccl_(NcclSettings::read(environment, log_)),
      cores_(Cores::ofProcess(environment, settings_.sysfsRoot)),
      self_(telemetry::identifySelf(environment)),
      profiles_(wantsProfiler(settings_.profiling, environment)),
      host_(settings_, nccl_, log_),
      devices_(host_),
      rails_(host_.localRails(cores_.launchedTogether), settings_.groups, log_),
      staging_(staging ? std::move(staging) : gpu::Staging::make(settings_.cudaLibrary)),
      loop_(clock, stepped),
      connectionManager_(host_, rails_, loop_, *staging_, publisher_.totals, log_, cores_,
                         {.host = std::string(self_.host.view()),
                          .process = self_.process,
                          .tunerDigest = tuner.digest,
                          .pid = self_.pid,
                          .rank = self_.rank}),
      linkMonitor_(host_, loop_, log_) {
  if (!stepped_) publisher_.open(settings_, environment, self_, host_.rails(), host_.statuses(), clock.now(), log_);
  log_.info("version {}, {}, tuner {}", telemetry::braidVersion(), host_.summary(), tuner.description);
  log_.info("{}", host_.describeInterfaces());
  if (!host_.hasActiveRdma()) warnOfDowngrade(host_, log_);
  connectionManager_.start();
  loop_.spawn([this] { return tickForEver(); });
  loop_.spawn([this] { return sweepForEver(); });
  linkMonitor_.start();
}

// Tasks hold sessions, which must end before the connection manager does.
Engine::~Engine() { loop_.stop(); }

void Engine::offerProfiler(ClientId client, std::shared_ptr<const telemetry::Profiler> profiler) {
  const std::lock_guard lock(pendingMutex_);
  if (profiles_) profilers_[client] = std::move(profiler);
}

Engine::ListenerId Engine::listen(ClientId client, int device, std::span<std::byte, Handle::kBytes> handle) {
  const Handle made = connectionManager_.makeHandle(devices_.at(device).rails);
  made.store(handle);
  return listen(client, device, made.secret);
}

std::shared_ptr<const Secret> Engine::reserve(int device, std::span<std::byte, Handle::kBytes> handle) {
  const Handle made = connectionManager_.makeHandle(devices_.at(device).rails);
  made.store(handle);
  return connectionManager_.reserve(made.secret);
}

Engine::ListenerId Engine::listen(ClientId client, int device, const Secret& secret) {
  auto acceptor = connectionManager_.listen(devices_.at(device).rails, secret);
  const std::lock_guard lock(pendingMutex_);
  listeners_[++lastListener_] = {client, std::move(acceptor)};
  return lastListener_;
}

void Engine::closeListener(ListenerId listener) {
  const std::lock_guard lock(pendingMutex_);
  const auto closed = listeners_.extract(listener);
  if (closed && closed.mapped().session) closed.mapped().session->stopListening();
}

SendComm* Engine::connect(ClientId client, int device, std::span<const std::byte, Handle::kBytes> handle,
                          int trafficClass) {
  const Handle peer = Handle::load(handle);
  std::unique_lock lock(pendingMutex_);
  auto pending = dials_.extract(peer.secret);  // it stays out if it has ended, well or badly
  if (!pending) {
    dials_[peer.secret] = {client, connectionManager_.connect(devices_.at(device).rails, peer, trafficClass)};
    return nullptr;
  }
  const std::shared_ptr<Connector> connector = pending.mapped().session;
  if (!connector->isEstablished()) {
    dials_.insert(std::move(pending));
    return nullptr;
  }
  lock.unlock();
  connector->confirm();
  return addComm<SendComm>(connector, client);
}

RecvComm* Engine::accept(ListenerId listener) {
  std::unique_lock lock(pendingMutex_);
  const auto found = listeners_.find(listener);
  if (found == listeners_.end()) throw Error(Fault::kUsage, "accept was called on a closed listener");
  auto& [client, acceptor] = found->second;
  if (!acceptor || !acceptor->isEstablished()) return nullptr;
  const Pending<Acceptor> taken{client, std::move(acceptor)};
  lock.unlock();
  return addComm<RecvComm>(taken.session, taken.client);
}

template <typename CommType>
CommType* Engine::addComm(const std::shared_ptr<Connection>& connection, ClientId client) {
  std::unique_lock pendingLock(pendingMutex_);
  const auto profiler = profilers_.contains(client) ? profilers_[client] : nullptr;
  pendingLock.unlock();
  auto comm = std::make_unique<CommType>(connection, settings_, clock_, log_, publisher_);
  comm->start(profiler);
  const std::lock_guard lock(commsMutex_);
  aborting_.erase(client);
  comms_.push_back({client, std::move(comm)});
  return static_cast<CommType*>(comms_.back().comm.get());
}

void Engine::close(Comm* comm) {
  std::unique_lock lock(commsMutex_);
  const auto found = std::ranges::find(comms_, comm, [](const Established& one) { return one.comm.get(); });
  if (found == comms_.end()) throw Error(Fault::kUsage, "a connection was closed twice");
  Established closing = std::move(*found);
  comms_.erase(found);
  const bool last = comms_.empty();
  lock.unlock();
  drain({&comm, 1}, Comm::Drain::kBrief);
  if (last) {
    reportTotals();
    // Python's multiprocessing, for one, ends its workers without the exit handlers.
    comm->traceUnfinished();
    if (publisher_.trace() != nullptr) publisher_.trace()->flush();
    flushIncidents();
  }
  const bool inGoodOrder = comm->letGo();
  const bool isOwing = !comm->drain(Comm::Drain::kLinger);
  lock.lock();
  if (!inGoodOrder) aborting_.insert(closing.client);
  if (isOwing) lingering_.push_back(std::move(closing));
  dropLingering([&](const Established& one) { return aborting_.contains(one.client); });
  lock.unlock();  // before the comm goes, which is slow
}

// Returns false if they were not done within kDrainTime.
bool Engine::drain(std::span<Comm* const> closing, Comm::Drain kind) {
  const auto isBusy = [kind](Comm* comm) { return !comm->drain(kind); };
  for (const Time end = clock_.now() + Comm::kDrainTime; std::ranges::count_if(closing, isBusy) != 0;) {
    if (stepped_ || clock_.now() >= end) return false;
    std::this_thread::sleep_for(kDrainPause);
    connectionManager_.pollIdle();
  }
  return true;
}

// The job may also fail while the exit waits.
void Engine::drainForExit(std::span<Comm* const> open, bool succeeded) {
  for (Duration waited{}; succeeded && std::ranges::none_of(open, &Comm::showsBrokenJob); waited += Comm::kDrainTime) {
    if (waited >= Comm::kLingerTime || drain(open, Comm::Drain::kExit)) return;
    if (waited < kUnremarkableExit) continue;
    log_.writeOnce(Severity::kAlert,
                   text("the exit waits up to {} s for peers to take its last messages", Comm::kLingerTime.count()));
  }
  drain(open, Comm::Drain::kBrief);
}

// Destroying a comm blocks in the driver, so a helper thread does it.
void Engine::dropLingering(const std::function<bool(const Established&)>& isOver) {
  for (Established& one : lingering_) {
    if (!isOver(one)) continue;
    loop_.spawnBlocking([held = std::make_shared<std::unique_ptr<Comm>>(std::move(one.comm))] { held->reset(); });
  }
  std::erase_if(lingering_, [](const Established& one) { return one.comm == nullptr; });
}

void Engine::forget(ClientId client) {
  const auto isTheirs = [&](const auto& entry) { return entry.second.client == client; };
  const std::scoped_lock lock(pendingMutex_, commsMutex_);
  aborting_.erase(client);
  for (const auto& entry : listeners_) {
    if (isTheirs(entry) && entry.second.session) entry.second.session->stopListening();
  }
  std::erase_if(listeners_, isTheirs);
  std::erase_if(dials_, isTheirs);
  profilers_.erase(client);
}

void Engine::prepareForExit(bool succeeded) {
  const std::lock_guard lock(commsMutex_);
  std::vector<Comm*> open;
  for (const auto* comms : {&comms_, &lingering_}) {
    for (const Established& one : *comms) open.push_back(one.comm.get());
  }
  drainForExit(open, succeeded);
  if (!comms_.empty()) reportTotals();
  for (Comm* comm : open) comm->traceUnfinished();
  if (publisher_.trace() != nullptr) publisher_.trace()->flushForExit();
  flushIncidents();
}

std::string Engine::summary() {
  if (settings_.summary == AutoSwitch::kAuto ? self_.rank != 0 : settings_.summary == AutoSwitch::kOff) return {};
  return telemetry::summarize(self_, host_.rails(), host_.statuses(), rails_.mitigations(), publisher_.totals);
}

void Engine::flushIncidents() {
  if (publisher_.incidents() != nullptr) publisher_.incidents()->flush(clock_.now());
}

void Engine::reportTotals() {
  log_.info("bytes sent/received: {}", host_.byteCounts());
  const telemetry::Totals& totals = publisher_.totals;
  if (totals.lanesAdded + totals.lanesReplaced != 0)
    log_.info("lanes added/replaced: {}/{}", totals.lanesAdded.load(), totals.lanesReplaced.load());
  if (totals.quiesced != 0)
    log_.info("routes fenced/slices replayed: {}/{}", totals.quiesced.load(), totals.replays.load());
  for (size_t rail = 0; const telemetry::Mitigations& ofRail : rails_.mitigations()) {
    for (size_t kind = 0; kind < ofRail.size(); ++kind) {
      const telemetry::MitigationRecord& one = ofRail[kind];
      if (one.trials == 0) continue;
      const std::string trial =
          text(" after trial {}, which went from {} to {}", one.trials, megabits(static_cast<double>(one.rateWithout)),
               megabits(static_cast<double>(one.rateWith)));
      log_.info("{} for {} is {}{}; the evidence: {}", telemetry::kMitigationNames[kind], host_.rails()[rail].name,
                one.active != 0 ? "on" : "off", one.rateWithout != 0 ? trial : "", one.evidence.view());
    }
    ++rail;
  }
}

Task<> Engine::sweepForEver() {
  while (true) {
    co_await loop_.sleep(kSweepPeriod);
    linkMonitor_.recheck();
    publisher_.publish(clock_.now());
    if (publisher_.incidents() != nullptr) publisher_.incidents()->sweep(clock_.now(), log_);
    // NCCL never comes back for a dial that lost to another. Its listener closes, and that is the sign to let go.
    const std::lock_guard lock(pendingMutex_);
    std::erase_if(dials_, [](const auto& entry) { return entry.second.session->hasLostPeer(); });
  }
}

Task<> Engine::tickForEver() {
  while (true) {
    co_await loop_.sleep(kTickPeriod);
    const Time now = clock_.now();
    if (rails_.tick(now)) publisher_.setMitigations(rails_.mitigations());
    connectionManager_.pollIdle();
    // An exit that drains holds the lock, and needs this thread meanwhile.
    const std::unique_lock lock(commsMutex_, std::try_to_lock);
    for (size_t i = 0; lock && i < comms_.size(); ++i) comms_[i].comm->tick(now);
    if (lock) dropLingering([](const Established& one) { return one.comm->drain(Comm::Drain::kLinger); });
    publisher_.tick(now);
  }
}

}  // namespace braid
