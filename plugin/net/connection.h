#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/brief_lock.h"
#include "common/error.h"
#include "net/stager.h"
#include "net/telemetry/recorder.h"
#include "net/warden.h"

namespace braid {

class Connection;

struct Request {
  Connection* connection = nullptr;
  bool done = false;
  watch::Mark mark;
};

// What both ends of NCCL's one-way comm have in common: memory, the tick, failure, and the lock.
//
// The data calls come from one thread. The lock is for the rare others: registration, and the background tick.
// What the warden cannot mend halts the lanes and is final, but requests that were done before still report so.
class Connection {
 public:
  virtual ~Connection() = default;

  Memory* registerMemory(const MemoryRange& range);

  // NCCL aborts by deregistering memory that requests still use, so that ends the connection.
  void deregisterMemory(Memory* memory);

  // True once for each request, which then belongs to the connection again. `sizes` may be null.
  bool test(Request& request, int* sizes);

  // From the background thread. It watches for faults, and does what is owed when the caller has stopped calling.
  void tick(Time now);

  // For closing: false while the peer may still lack something that the caller takes for done. That ends a second after
  // the last request, so closing many connections to a dead peer waits once.
  bool drain();

  // Before the first data call: lists it in the counters. `profiler` may be null.
  void beWatched(std::shared_ptr<const watch::Profiler> profiler);
  // For an exit: gives the trace what is still in flight.
  void traceUnfinished();

 protected:
  template <typename LanesType>
  Connection(std::string title, const Established<LanesType>& link, const Surroundings& surroundings)
      : stager_(surroundings.staging),
        recorder_(
            surroundings.outputs != nullptr ? *surroundings.outputs : watch::Outputs{}, surroundings.clock,
            {.id = link.id,
             .peer = link.peerIdentity,
             .direction = std::is_same_v<LanesType, SendLanes> ? watch::Direction::kSend : watch::Direction::kReceive,
             .rdma = !link.main.traits.streams,
             .homeRail = link.routes.front().bytes->rail}),
        title_(std::move(title)),
        mailbox_(link.mailbox),
        surroundings_(surroundings),
        needsMirrors_(link.main.traits.streams) {}

  // Runs a data call under the lock. An error in it ends the connection.
  template <typename Body>
  auto call(Body body) {
    const std::lock_guard lock(mutex_);
    noteCall();
    throwIfFailed();
    try {
      if (mailbox_->isRaised()) attend();
      return body();
    } catch (const std::exception& caught) {
      fail(caught);
      throwFailure();
    }
  }

  // Whether the caller has been told to try again later, which only the peer can help.
  void noteDeclined(bool declined) { declined_ = declined; }
  [[noreturn]] static void throwOversized(size_t size, int tag, size_t capacity);

  virtual Lanes& mainLanes() = 0;
  virtual Warden& warden() = 0;
  virtual void advance() = 0;
  virtual void tend(bool neglected) = 0;
  virtual bool busy() const = 0;
  virtual bool uses(const Memory& memory) const = 0;
  virtual bool waitsForPeer(const Request& /*request*/) const { return true; }
  virtual void retire(Request& request, int* sizes) = 0;
  virtual bool mayClose(Time now) = 0;
  virtual void halt() = 0;

  // For the counters. kNothing leaves only a declined call to wait for.
  virtual watch::Wait awaited() const = 0;
  // Brings the bytes up to date, and all that the warden does not know of the routes.
  virtual void describe(watch::ConnectionRecord& record) const = 0;

 private:
  std::vector<std::unique_ptr<Memory>> memories_;  // before the stager, whose copies use their mirrors

 protected:
  Stager stager_;
  watch::Recorder recorder_;

 private:
  void noteCall() {
    if (called_) return;
    called_ = true;
    mailbox_->wake();
  }
  void throwIfFailed() const {
    if (failure_) throwFailure();
  }
  [[noreturn, gnu::noinline]] void throwFailure() const { throw Error(*failure_); }
  [[gnu::cold, gnu::noinline]] void attend();
  void runTick(Time now);
  bool needsPeer(Time now) const;
  [[gnu::cold, gnu::noinline]] void publish(Time now);
  watch::Wait waitAt(Time now);
  [[gnu::cold, gnu::noinline]] void fail(const std::exception& cause);

  const std::string title_;
  const std::shared_ptr<Mailbox> mailbox_;
  const Surroundings& surroundings_;
  const bool needsMirrors_;
  BriefLock mutex_;
  std::optional<Error> failure_;

  // Since the last tick.
  bool called_ = false;
  bool progressed_ = false;

  bool peerHasLeft_ = false;  // as of the last tick
  bool declined_ = false;
  bool draining_ = false;
  std::atomic<bool> tickIsDue_{false};
  Time tickedAt_{};
  Time calledAt_{};
  Time progressedAt_{};
};

}  // namespace braid
