#include "net/recovery/staging_gate.h"

namespace braid {
namespace {

using namespace std::chrono_literals;

// This outlasts the pause between a sender's attempts to open the fallback.
constexpr Duration kAskLasts = 2500ms;
// An outage that no comm on the rail has waited for in so long may be over.
constexpr Duration kOutageLasts = 1s;
constexpr Duration kRetryPause = 250ms;
constexpr Duration kLookPeriod = 5s;

}  // namespace

StagingGate::StagingGate(const RouteTable& routes, Connection& connection)
    : routes_(routes),
      connection_(connection),
      registry_(*connection.registry),
      far_(routes.where(routes.main(), std::mem_fn(&Route::far))) {}

void StagingGate::tick(Time now, bool inDemand, const std::function<Unfinished()>& unfinished) {
  const RouteMask fallback = routes_.fallback();
  if (!hasDetour()) return;
  const bool asked = registry_.takeFallbackRequest();
  if (asked) fallbackAskedAt_ = now;
  const bool needed = asked || (routes_.trusted() & ~far_ & ~fallback) == 0 || (routes_.open() & fallback) != 0;
  const bool mayBeNeeded = now < fallbackAskedAt_ + kAskLasts || (routes_.in(RouteState::kConnecting)&fallback) != 0;
  if (needed && (inDemand || asked)) {
    noteOutage(now);
  } else if (!mayBeNeeded && !(needed && isOpen())) {
    connection_.outageSince = since_ = peersSince_ = Time::max();
  }
  if (!running_.expired()) return;
  if (registry_.isStaging()) step_ = Step::kOpen;
  if (needed) {
    open(now);
  } else if (!mayBeNeeded) {
    close(unfinished);
  }
}

// An all-to-all meets one dead NIC on connection after connection, and must not wait anew on each. So the rail's comms,
// and the two ends of each, go by the one that has waited longest.
void StagingGate::noteOutage(Time now) {
  RailStatus& rail = routes_[0].shared->rail;
  since_ = std::min({since_, now, peersSince_});
  if (now < rail.outageSeenAt.load() + kOutageLasts) since_ = std::min(since_, rail.outageSince.load());
  connection_.outageSince = rail.outageSince = since_;
  rail.outageSeenAt = now;
}

void StagingGate::open(Time now) {
  const RouteMask far = routes_.trusted() & far_;
  if (!registry_.holdsGpuMemory() || (registry_.isStaging() && registry_.stagesOn(far)) || now < nextTry_) return;
  const Duration waited = now - std::min(now, since_);
  if (!isOpen() && (since_ == Time::max() || waited < connection_.terms.stagingDelay)) return;
  const bool essential = isOpen() || waited >= connection_.terms.lastResortDelay;
  nextTry_ = essential ? now : now + kRetryPause;
  run([far, essential](MemoryRegistry& registry) { return registry.startStaging(far, essential); });
}

void StagingGate::close(const std::function<Unfinished()>& unfinished) {
  if (step_ == Step::kOpen) {
    step_ = Step::kWithdrawn;
    run([](MemoryRegistry& registry) {
      registry.stopStaging();
      return nullptr;
    });
  } else if (step_ == Step::kWithdrawn) {
    step_ = Step::kDraining;
    drainedAt_ = unfinished().second;
  } else if (step_ == Step::kDraining && unfinished().first >= drainedAt_) {
    step_ = Step::kClosed;
    run(&MemoryRegistry::releaseStaging);
  }
}

void StagingGate::run(std::function<std::shared_ptr<void>(MemoryRegistry&)> call) {
  const auto token = std::make_shared<std::shared_ptr<void>>(std::make_shared<bool>());
  running_ = *token;
  connection_.runBlocking([registry = connection_.registry, call = std::move(call), token] {
    const std::shared_ptr<void> leftover = call(*registry);
    token->reset();
  });
}

bool StagingGate::takeTurnToLook(Time now) {
  if (step_ != Step::kOpen || !registry_.holdsGpuMemory() || now < nextLook_) return false;
  nextLook_ = now + kLookPeriod;
  return true;
}

}  // namespace braid
