#pragma once

#include "common/brief_lock.h"
#include "common/error.h"
#include "net/recovery/route_manager.h"

namespace braid {

// What NCCL's send and receive comms have in common: memory, the tick, failure, and the lock.
//
// The data calls come from one thread. The lock is for the rare others: registration, and the background tick. What the
// RouteManager cannot mend halts the routes and is final, but requests that were done before still report so.
class Comm {
 public:
  enum class Drain {
    kBrief,   // for a caller that may be aborting
    kLinger,  // as long as Linux would go on sending for one of stock's closed sockets
    kExit,    // the same, and also for sends under way: stock's need no receive to reach the kernel
  };
  static constexpr std::chrono::seconds kDrainTime{1};
  static constexpr std::chrono::seconds kLingerTime{100};

  virtual ~Comm() = default;

  // Comes before the first data call. It attaches the first lanes, and lists the comm in the counters. `profiler` may
  // be null.
  void start(std::shared_ptr<const telemetry::Profiler> profiler);

  Memory* registerMemory(const MemoryRange& range);
  // NCCL aborts by deregistering memory that requests still use, so that ends the connection.
  void deregisterMemory(Memory* memory);

  // Ends the connection, so that it touches no more memory and the peer's requests fail.
  void abort(const Error& cause);
  // Whether the peer has closed its end, or exited.
  bool peerHasClosed();

  // Returns true once for each request, which then belongs to the comm again. `sizes` may be null.
  bool test(Request& request, int* sizes);

  // The background thread calls this. It watches for faults, and does what is owed when the caller has stopped calling.
  void tick(Time now);
  // For closing: returns false while the peer may still lack something that the caller takes for done. The wait counts
  // from the last request or call of the peer's, so closing many connections to a dead peer waits once.
  bool drain(Drain kind = Drain::kBrief);
  // For closing: releases the caller's memory, so that the comm may outlive it. Returns false if a request was unmet.
  bool letGo();
  // It has failed with requests unmet, or has receives that are.
  bool showsBrokenJob();
  // For an exit: gives the trace what is still in flight.
  void traceUnfinished();

 protected:
  Comm(std::string title, std::shared_ptr<Connection> connection, const Clock& clock, telemetry::Publisher& publisher);

  // Runs a data call under the lock. An error in it ends the connection.
  template <typename Body>
  auto call(Body body) {
    const std::lock_guard lock(mutex_);
    noteCall();
    if (failure_) throwFailure();
    try {
      if (events_.isRaised()) handleEvents();
      return body();
    } catch (const std::exception& caught) {
      fail(caught);
      throwFailure();
    }
  }

  // Polls the open routes, and has `complete` take what they have found. What came before an error still counts.
  void poll(const RouteTable& routes, auto complete) {
    try {
      for (Transport* transport : routes.openTransports()) transport->poll(completions_);
    } catch (const std::exception&) {
      complete();
      throw;
    }
    if (!completions_.empty()) complete();
  }

  virtual RouteManager& manager() = 0;
  // Polls the routes, and does all that has become possible.
  virtual void progress() = 0;
  // `unpolled`: the caller has made no call since the last tick.
  virtual void onTick(bool unpolled, Time now) = 0;
  virtual bool busy() const = 0;
  virtual StagingGate::Unfinished unfinished() const = 0;
  virtual bool uses(const Memory& memory) const = 0;
  virtual bool isSender() const { return false; }
  virtual bool hasUnmetSends() const { return false; }
  virtual bool hasUnmetReceives() const { return false; }
  virtual bool waitsForPeer(const Request& /*request*/) const { return true; }
  virtual void release(Request& request, int* sizes) = 0;
  virtual bool mayClose(Time now) = 0;
  virtual void halt() = 0;
  // These are for the counters. kNothing leaves only a declined call to wait for.
  virtual telemetry::Wait awaited() const = 0;
  virtual void describe(telemetry::ConnectionRecord& record) const = 0;

  const std::shared_ptr<Connection> connection_;
  EventQueue& events_;
  const Clock& clock_;
  std::vector<std::unique_ptr<Memory>> memories_;  // before the stager, whose copies use their bounce buffers
  Stager stager_;
  telemetry::Recorder recorder_;
  Completions completions_;
  bool declined_ = false;  // the caller has been told to try again later, which only the peer can help

 private:
  void noteCall() {
    if (!std::exchange(called_, true)) events_.wake();
  }
  [[noreturn, gnu::noinline]] void throwFailure() const { throw Error(*failure_); }
  [[gnu::cold, gnu::noinline]] void handleEvents();
  void runTick(Time now);
  bool needsPeer(Time now) const;
  bool wasCalledLately(Time now) const;
  bool isSending(Time now) const;
  std::unique_lock<BriefLock> lockUnlessInterrupted();
  bool isIdle() const { return awaited() == telemetry::Wait::kNothing && !declined_; }
  [[gnu::cold, gnu::noinline]] void publish(Time now);
  telemetry::Wait waitAt(Time now);
  [[gnu::cold, gnu::noinline]] void fail(const std::exception& cause, bool aborted = false);

  const std::string title_;
  BriefLock mutex_;
  std::optional<Error> failure_;
  bool called_ = false;       // since the last tick
  bool progressed_ = false;   // since the last tick
  bool peerHasLeft_ = false;  // as of the last tick
  bool draining_ = false;
  bool hasDrained_ = false;
  bool abandoned_ = false;  // it failed with requests unmet
  std::atomic<bool> tickIsDue_{false};
  Time tickedAt_{};
  Time calledAt_{};
  Time progressedAt_{};
};

}  // namespace braid
