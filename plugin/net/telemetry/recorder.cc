#include "net/telemetry/recorder.h"

#include <utility>

#include "net/telemetry/self.h"

namespace braid::telemetry {
namespace {

constexpr uint64_t kNoMoreWatching = uint64_t{1} << 62;

}  // namespace

Recorder::Recorder(const Publisher& publisher, const Clock& clock, const Subject& subject)
    : clock_(clock), blankEvent_{subject.direction, subject.rdma, subject.primaryRail} {
  if (publisher.trace() != nullptr)
    tracer_ = std::make_unique<Tracer>(*publisher.trace(), clock, subject.id, subject.peer, subject.direction);
  if (publisher.incidents() != nullptr)
    waiter_ = std::make_unique<IncidentRecord::Waiter>(*publisher.incidents(), subject.peer);
  if (publisher.counters() == nullptr) return;
  listing_ = std::make_unique<Listing>(*publisher.counters());
  listing_->record = {
      .id = subject.id, .peer = subject.peer, .openedAt = stampOf(clock.now()), .direction = subject.direction};
}

void Recorder::onOffered(Mark& request, std::span<const MessageInfo> messages) {
  request.takenAt = clock_.now();
  if (tracer_) tracer_->onOffered(request, messages, request.takenAt);
}

void Recorder::onTaken(Mark& request, std::span<const MessageInfo> messages) {
  const uint64_t number = nextWatched_ - 1;
  request.watched = true;
  countdown_ = tracer_ || profiler_ ? 1 : listing_ ? kSampleEvery : kNoMoreWatching;
  nextWatched_ += countdown_;
  if (tracer_) tracer_->onTaken(request);
  if (!profiler_) return;
  Profiler::Event event = blankEvent_;
  event.request = number;
  for (const MessageInfo& message : messages) {
    event.bytes = message.bytes;
    if (message.profilerParent == nullptr) continue;
    if (void* const started = profiler_->start(message.profilerParent, event)) events_[&request].push_back(started);
  }
}

void Recorder::onDeclined(const Mark& request) {
  if (tracer_) tracer_->onDeclined(request);
}

// The events of a request that is never reported are never stopped: by then their communicator's profiler may be gone.
void Recorder::onReported(Mark& request) {
  const Time now = clock_.now();
  request.watched = false;
  if (listing_) listing_->record.latencies.add((now - request.takenAt).count());
  if (tracer_) tracer_->onReported(request, now);
  if (!profiler_) return;
  if (const auto found = events_.find(&request); found != events_.end()) {
    for (void* const started : found->second) profiler_->stop(started);
    found->second.clear();
  }
}

void Recorder::publish(Time now, Wait wait, Time progressedAt, bool idle, bool peerLeft) {
  // A connection that waits comes here every period, unless this process was stopped. That time is no wait.
  const Duration stopped = std::max<Duration>(now - dueAt_ - kPublishPeriod, {});
  waitingSince_ = std::max(std::exchange(wait_, wait) == wait ? waitingSince_ + stopped : now, progressedAt);
  // A caller that no longer asks for what it lacks has given up.
  if (waiter_ && !idle && (peerLeft || wait == Wait::kNothing)) {
    waiter_->abandon();
  } else if (waiter_) {
    waiter_->onWait(idle ? Wait::kNothing : wait, waitingSince_, now);
  }
  dueAt_ = now + kPublishPeriod;
  if (tracer_ && wait == Wait::kRoute) tracer_->onCutOff();
  if (tracer_) tracer_->recordUnfinished(kStandstill);
  if (!listing_) return;
  listing_->record.wait = wait;
  listing_->record.waitingSince = wait == Wait::kNothing ? 0 : stampOf(waitingSince_);
  listing_->record.publishedAt = stampOf(now);
  listing_->record.requests = requests();
  listing_->slot.publish(listing_->record);
  // So that a slow connection has samples too.
  if (countdown_ > 1) nextWatched_ -= std::exchange(countdown_, 1) - 1;
}

}  // namespace braid::telemetry
