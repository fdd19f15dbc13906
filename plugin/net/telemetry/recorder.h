#pragma once

#include <memory>

#include "net/telemetry/profiler.h"
#include "net/telemetry/publisher.h"
#include "net/telemetry/tracer.h"

namespace braid::telemetry {

// All that watches one connection, under that connection's lock.
//
// The data path only counts down to the next request that is to be watched. That is every one while there is a trace or
// a profiler, and otherwise one in kSampleEvery, or none.
class Recorder {
 public:
  struct Subject {
    uint64_t id = 0;
    Identity peer;
    Direction direction = Direction::kSend;
    bool rdma = false;
    uint32_t primaryRail = 0;
  };

  Recorder(const Publisher& publisher, const Clock& clock, const Subject& subject);

  // Before the first request.
  void reportTo(std::shared_ptr<const Profiler> profiler) { profiler_ = std::move(profiler); }

  // Counts a request. If this says yes, onOffered() follows, and then onTaken() or onDeclined().
  bool watchesNext() { return --countdown_ == 0; }
  // It was declined, watched or not.
  void uncount() { ++countdown_; }

  [[gnu::cold, gnu::noinline]] void onOffered(Mark& request, std::span<const MessageInfo> messages);
  [[gnu::cold, gnu::noinline]] void onTaken(Mark& request, std::span<const MessageInfo> messages);
  [[gnu::cold, gnu::noinline]] void onDeclined(const Mark& request);
  // Of one that is `watched`.
  [[gnu::cold, gnu::noinline]] void onReported(Mark& request);

  // Null without a trace.
  Tracer* tracer() const { return tracer_.get(); }

  bool isDue(Time now) const { return now >= dueAt_; }
  // For the connection to bring up to date before publish(). Null without counters.
  ConnectionRecord* record() { return listing_ ? &listing_->record : nullptr; }
  // `wait` is what the connection waits for, and it last finished a request at `progressedAt`. A wait is no stall if it
  // is `idle`, as for a persistent receive, or if the peer has left.
  void publish(Time now, Wait wait, Time progressedAt, bool idle, bool peerLeft);
  // Null without a record of incidents.
  IncidentRecord::Waiter* waiter() { return waiter_.get(); }

 private:
  struct Listing {
    explicit Listing(Counters& counters) : slot(counters) {}

    Counters::Slot slot;
    ConnectionRecord record;
  };

  uint64_t requests() const { return nextWatched_ - countdown_; }

  uint64_t countdown_ = 1;
  std::unique_ptr<Tracer> tracer_;
  uint64_t nextWatched_ = 1;
  const Clock& clock_;
  const Profiler::Event blankEvent_;
  std::unique_ptr<Listing> listing_;
  std::shared_ptr<const Profiler> profiler_;
  std::unordered_map<const Mark*, std::vector<void*>> events_;  // that the profiler has started
  std::unique_ptr<IncidentRecord::Waiter> waiter_;
  Wait wait_ = Wait::kNothing;
  Time waitingSince_{};
  Time dueAt_{};
};

}  // namespace braid::telemetry
