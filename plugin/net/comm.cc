#include "net/comm.h"

#include <algorithm>
#include <thread>

namespace braid {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTickWhileDraining = 10ms;
constexpr Duration kLongestCall = 100ms;

// A caller that has not asked again for so long wants no more.
constexpr Duration kInterestLasts = 1s;

}  // namespace

Comm::Comm(std::string title, std::shared_ptr<Connection> connection, const Clock& clock,
           telemetry::Publisher& publisher)
    : connection_(std::move(connection)),
      events_(connection_->events),
      clock_(clock),
      stager_(connection_->registry->staging()),
      recorder_(publisher, clock, connection_->subject),
      title_(std::move(title)) {}

void Comm::start(std::shared_ptr<const telemetry::Profiler> profiler) {
  const std::lock_guard lock(mutex_);
  recorder_.reportTo(std::move(profiler));
  handleEvents();
  publish(clock_.now());
}

Memory* Comm::registerMemory(const MemoryRange& range) {
  auto memory = within(title_, [&] { return connection_->registry->add(range); });
  const std::lock_guard lock(mutex_);
  return memories_.emplace_back(std::move(memory)).get();
}

void Comm::deregisterMemory(Memory* memory) {
  std::unique_ptr<Memory> released;  // after the lock, since that is slow
  std::unique_lock lock(mutex_);
  const auto found =
      std::find_if(memories_.begin(), memories_.end(), [&](const auto& held) { return held.get() == memory; });
  if (found == memories_.end()) throw Error(Fault::kUsage, "{}: this memory is not registered with it", title_);
  if (!failure_ && uses(*memory))
    fail(Error(Fault::kUsage, "aborted: memory was deregistered while in use"), /*aborted=*/true);
  released = std::move(*found);
  memories_.erase(found);
  const bool mayStillBeCopied = failure_ && released->onGpu;
  lock.unlock();
  if (mayStillBeCopied) stager_.settle();
}

void Comm::abort(const Error& cause) {
  const std::lock_guard lock(mutex_);
  if (!failure_) fail(cause, /*aborted=*/true);
}

bool Comm::peerHasClosed() {
  const std::lock_guard lock(mutex_);
  return manager().peer.isLeaving();
}

bool Comm::test(Request& request, int* sizes) {
  const std::lock_guard lock(mutex_);
  noteCall();
  if (!request.done) {
    if (failure_) throwFailure();
    try {
      if (events_.isRaised()) handleEvents();
      progress();
      if (peerHasLeft_ && !request.done && waitsForPeer(request)) manager().peer.throwIfLeft();
    } catch (const std::exception& caught) {
      fail(caught);
      if (!request.done) throwFailure();
    }
    if (!request.done) return false;
  }
  progressed_ = true;
  if (request.mark.watched) [[unlikely]]
    recorder_.onReported(request.mark);
  release(request, sizes);
  return true;
}

// A caller that spins holds the lock nearly always, so it may have to do the tick itself.
void Comm::tick(Time now) {
  if (!events_.takeWake()) return;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) {
    tickIsDue_ = true;
    return events_.raise();
  }
  try {
    if (!failure_) runTick(now);
  } catch (const std::exception& caught) {
    fail(caught);
  }
}

void Comm::handleEvents() {
  const Time now = clock_.now();
  if (tickIsDue_) return runTick(now);
  manager().handleEvents(now, needsPeer(now));
  progress();
}

void Comm::runTick(Time now) {
  tickIsDue_ = false;
  tickedAt_ = now;
  const bool unpolled = !std::exchange(called_, false);
  const bool progressed = std::exchange(progressed_, false);
  if (!unpolled) calledAt_ = now;
  if (progressed) progressedAt_ = now;

  // The manager must see all that has been acknowledged, and what it mends must get going. An exit waits for no thread,
  // since it may have interrupted that very one.
  if ((!draining_ && manager().catchUp()) || unpolled || !progressed) progress();
  manager().tick(now, needsPeer(now), progressed, [this] { return unfinished(); });
  peerHasLeft_ = manager().peer.hasLeft();
  progress();
  onTick(unpolled, now);
  const bool staysAwake = !unpolled || needsPeer(now) || manager().needsTick();
  if (staysAwake) events_.wake();
  if (!staysAwake || recorder_.isDue(now)) publish(now);
}

void Comm::publish(Time now) {
  if (telemetry::ConnectionRecord* const record = recorder_.record()) {
    manager().describe(*record);
    describe(*record);
    record->failed = failure_ ? 1 : 0;
    if (failure_) record->lastCause.set(failure_->what());
  }
  recorder_.publish(now, waitAt(now), progressedAt_, isIdle(), manager().peer.isLeaving());
}

telemetry::Wait Comm::waitAt(Time now) {
  if (failure_ || !needsPeer(now)) return telemetry::Wait::kNothing;
  if (manager().isCutOff()) return telemetry::Wait::kRoute;
  const telemetry::Wait wait = awaited();
  return wait == telemetry::Wait::kNothing && declined_ ? telemetry::Wait::kBuffer : wait;
}

void Comm::traceUnfinished() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock && recorder_.tracer() != nullptr) recorder_.tracer()->recordUnfinished(Duration::zero());
}

bool Comm::wasCalledLately(Time now) const { return called_ || now < calledAt_ + kInterestLasts; }

bool Comm::needsPeer(Time now) const { return busy() || draining_ || (declined_ && wasCalledLately(now)); }

// NCCL's proxy tests its sends until they are done, and then offers the next.
bool Comm::isSending(Time now) const { return hasUnmetSends() || (isSender() && wasCalledLately(now)); }

// A signal handler may call exit() on a thread that is inside a data call.
std::unique_lock<BriefLock> Comm::lockUnlessInterrupted() {
  std::unique_lock lock(mutex_, std::try_to_lock);
  for (const Time end = clock_.now() + kLongestCall; !lock && clock_.now() < end; std::ignore = lock.try_lock())
    std::this_thread::yield();
  return lock;
}

bool Comm::drain(Drain kind) {
  const std::unique_lock lock = lockUnlessInterrupted();
  if (!lock || failure_) return true;
  const Time now = clock_.now();
  try {
    progress();
    // A job's last wait may end between two ticks, and must not stay on record as a hang.
    if (recorder_.waiter() != nullptr && recorder_.waiter()->isStalled() && isIdle()) {
      progressedAt_ = now;
      publish(now);
    }
    if (manager().peer.checkClosed(now)) return true;
    const bool sending = kind == Drain::kExit && isSending(now);
    if (!sending && mayClose(now)) return true;
    if (!std::exchange(hasDrained_, true) && (sending || manager().isNeededByPeer(now))) progressedAt_ = now;
    draining_ = true;
    if (progressed_ || events_.isRaised() || now >= tickedAt_ + kTickWhileDraining) runTick(now);
    draining_ = false;
    // A queue pair does not learn that its peer has gone, and stock's take their acknowledgements with them too.
    const bool lingers = kind == Drain::kLinger || sending || (kind == Drain::kExit && manager().outlivesExit());
    return now >= progressedAt_ + (lingers ? kLingerTime : kDrainTime);
  } catch (const std::exception& caught) {
    fail(caught);
    return true;
  }
}

bool Comm::letGo() {
  while (!memories_.empty()) deregisterMemory(memories_.back().get());
  const std::lock_guard lock(mutex_);
  if (!failure_ && (hasUnmetSends() || hasUnmetReceives() || declined_))
    fail(Error(Fault::kUsage, "aborted: it was closed while in use"), /*aborted=*/true);
  return !abandoned_;
}

bool Comm::showsBrokenJob() {
  const std::unique_lock lock = lockUnlessInterrupted();
  return !lock || abandoned_ || hasUnmetReceives();
}

void Comm::fail(const std::exception& cause, bool aborted) {
  const bool peerLeft = manager().peer.isLeaving();
  const bool cutOff = manager().isCutOff() && !peerLeft;
  const bool isIncident = !aborted && !(peerLeft && isIdle());
  abandoned_ = hasUnmetSends() || hasUnmetReceives() || declined_;
  halt();
  stager_.cancel();
  failure_ = Error::from(cause).within(title_);
  if (telemetry::IncidentRecord::Waiter* const waiter = recorder_.waiter()) {
    waiter->abandon();
    if (isIncident) waiter->onFailure(peerLeft, cutOff, failure_->what());
  }
  if (recorder_.tracer() != nullptr) recorder_.tracer()->recordUnfinished(Duration::zero());
  publish(clock_.now());
}

}  // namespace braid
