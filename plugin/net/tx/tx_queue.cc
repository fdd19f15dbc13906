#include "net/tx/tx_queue.h"

#include "net/cc/params.h"
#include "net/cc/striping.h"

namespace braid {
namespace {

Send& sendOf(const Slice& slice) { return static_cast<Send&>(*slice.message); }

}  // namespace

TxQueue::TxQueue(uint32_t index, Route& route, Connection& connection, uint32_t& unfinished, telemetry::Tracer* tracer)
    : index_(index),
      route_(route),
      transport_(*route.transport),
      rate_(route.shared->rate),
      rail_(rate_.rail()),
      status_(route.shared->rail),
      window_(rail_.link.dropsPackets ? &rail_.window : nullptr),
      connection_(connection),
      unfinished_(unfinished),
      tracer_(tracer),
      lanes_(route.lanes) {
  if (route.role == RouteRole::kPrimary) rail_.onConnectionOpened();
  if (lanes_.maySpray()) rail_.allowSpraying();
}

void TxQueue::onLane(uint32_t lane, bool open, Time now) {
  if (open && lane >= byLane_.size()) byLane_.resize(lane + 1);
  lanes_.onLane(lane, open, now);
}

bool TxQueue::postUntimed(Send& send) {
  if (isMeasured(send.size) ? !rail_.rests() : measuredBytes_ != 0) return false;
  const CreditTerms terms = send.cts.credit;
  if (termsNeedCredit(terms) || inFlight_ == kMaxSlicesPerLane || !transport_.hasRoom()) return false;
  if (terms.mode != CreditTerms::kUnscheduled) rail_.onServed(countedIn_);
  const uint32_t lane = lanes_.chooseInTurn(inFlight_ != 0 && keepsToLane(1, rail_.usualFanOut()));
  ++inFlight_;
  auto& slices = byLane_[lane].slices;
  slices.push({&send, 0, send.size});
  transport_.post(lane, {&slices.back(), 1});
  return true;
}

void TxQueue::add(Slice slice, Time now) {
  const CreditTerms terms = slice.message->cts.credit;
  slice.measured = isMeasured(slice.length);
  if (slice.measured && measuredBytes_ == 0) rail_.onConnectionBusy(now);
  if (terms.mode != CreditTerms::kUnscheduled) rail_.onServed(countedIn_);
  if (terms.mode == CreditTerms::kCongested) rail_.followPeer(now);
  const bool large = slice.length > kMaxUnscheduledBytes;
  slice.scheduled = large && needsCredit(terms, now);
  const bool mustWait = slice.scheduled || (large && isWindowed(terms, now));
  const double ahead = slice.measured ? rate_.queue(slice.length, now) : 0;
  if (slice.measured) {
    measuredBytes_ += slice.length;
    const bool isAmiss = hasQueue_ || rate_.lags() || rail_.isUnderReview(now);
    slice.routine = sendOf(slice).isPlain && !mustWait && !isAmiss;
    if (!slice.routine) rail_.endRest();
  }
  watchesForLoss_ |= large;
  if (mustWait) {
    if (waiting_.empty()) creditDeadline_ = now + Params::kCreditTimeout;
    waiting_.push(slice);
    waitingBytes_ += slice.length;
    if (slice.scheduled) unasked_ += creditFor(slice.length);
    return;
  }
  // A slice waits for its post list to fill only while the route has a queue, and for at most half of the work that is
  // ahead of it. A connection that did so among others would lose turns at the NIC, and put an all-to-all out of step.
  slice.backlogged = hasQueue_ && ahead >= Params::kLoopSeconds && transport_.traits.batch > 1 && inFlight_ != 0 &&
                     rail_.busyConnections() == 1;
  if (listed_ == 0 || !slice.backlogged) holdUntil_ = slice.backlogged ? now + fromSeconds(ahead / 2) : now;
  postList_[listed_++] = slice;
  // Some of NCCL's steps take two slices, and the Scheduler is about to cut the second.
  const bool isFirstOfTwo = slice.length == kMaxSliceBytes && slice.offset == 0 && slice.length < slice.message->size &&
                            slice.message->size <= 2 * kMaxSliceBytes;
  const bool awaitsMore = (sendOf(slice).awaitsSiblings || isFirstOfTwo) && listed_ < transport_.traits.batch;
  if (!awaitsMore && !mayHold(now)) post(now, /*spraying=*/false);
}

void TxQueue::advance(Time now) {
  if (unasked_ != 0) unasked_ -= transport_.sendCredit(std::min(unasked_, kMaxCredit));
  if (!waiting_.empty()) release(now);
  if (listed_ != 0 && !mayHold(now)) post(now, /*spraying=*/false);
}

// Credit and windows.

bool TxQueue::needsCredit(CreditTerms terms, Time now) const {
  return termsNeedCredit(terms) || (terms.mayNeedCredit() && sprays(now));
}

// A sender whose NIC takes turns among as many connections as the receiver's hears from need not ask, since such
// senders cannot overfill the port together.
bool TxQueue::termsNeedCredit(CreditTerms terms) const {
  return terms.mayNeedCredit() && (terms.mode != CreditTerms::kByFanIn || terms.fanIn > rail_.usualFanOut());
}

void TxQueue::onGrant(Credit credit, Time now) {
  credit_ += credit;
  creditDeadline_ = now + Params::kCreditTimeout;
}

// A lossy rail's connections share its window, once it has lost packets. Others are limited only while they spray.
bool TxQueue::isWindowed(CreditTerms terms, Time now) const {
  if (window_ == nullptr) return sprays(now);
  return !degraded_ && terms.mode != CreditTerms::kUnscheduled && rail_.link.loss->level() != 0;
}

// Returns the length of the next slice, or 0 if this connection has its share in flight.
uint32_t TxQueue::windowAllows() const {
  const double share = window_ != nullptr ? static_cast<double>(window_->bytes()) / rail_.busyConnections()
                                          : rate_.nominalRate() * lanes_.sprayHorizon() / rail_.fanOut();
  const uint32_t slice = std::bit_floor(static_cast<uint32_t>(
      std::clamp<double>(share / Params::kSlicesInWindow, Params::kQuantumBytes, kMaxSliceBytes)));
  const bool fits =
      static_cast<double>(windowedBytes_) + slice / 2.0 < share && (window_ == nullptr || window_->hasRoom());
  // One slice may always be in flight, so no connection waits for another.
  return fits || windowedBytes_ == 0 ? slice : 0;
}

void TxQueue::chargeWindow(int64_t bytes) {
  windowedBytes_ += bytes;
  if (window_ != nullptr) window_->add(bytes);
}

// Posts as much of what waits as the credit and the window allow.
void TxQueue::release(Time now) {
  while (!waiting_.empty()) {
    Slice& rest = waiting_.front();
    const CreditTerms terms = rest.message->cts.credit;
    uint32_t length = rest.length;
    if (rest.scheduled && needsCredit(terms, now) && now < creditDeadline_)
      length = std::clamp<int64_t>(credit_ * kCreditBytes, 0, length);
    const bool windowed = isWindowed(terms, now);
    if (windowed) length = std::min(length, windowAllows());
    if (length == 0 || listed_ + inFlight_ == kMaxSlicesPerLane || !transport_.hasRoom()) return;
    if (rest.scheduled) credit_ -= creditFor(length);
    if (windowed) chargeWindow(length);
    waitingBytes_ -= length;
    Slice& slice = postList_[listed_++] = rest.takeFront(length);
    slice.measured = true;
    slice.windowed = windowed;
    if (rest.length == 0) waiting_.pop();
    post(now, /*spraying=*/windowed && window_ == nullptr);
  }
}

std::optional<uint32_t> TxQueue::checkLoss(Time now) {
  if (!watchesForLoss_) return std::nullopt;
  watchesForLoss_ = measuredBytes_ != 0;
  LossBackoff& loss = *rail_.link.loss;
  if (transport_.sawLoss()) loss.onLoss(now);
  const PathKind ifNear = loss.level() != 0 ? PathKind::kLossy : PathKind::kNear;
  transport_.adaptTo(rate_.latency() < Params::kNearRtt ? ifNear : PathKind::kFar);
  const uint32_t episodes = loss.episodes();
  return std::exchange(lossesReported_, episodes) != episodes ? std::optional(loss.level()) : std::nullopt;
}

std::optional<PeerComparison::Report> TxQueue::rateToReport(Time now) {
  if (inFlight_ == 0 || now < reportRateAt_) return std::nullopt;
  const bool isFirst = std::exchange(reportRateAt_, now + Params::kComparedEvery) == Time{};
  if (isFirst) rail_.comparison.onSendingTo(route_.health().place().peerHost);
  return isFirst ? std::nullopt : rail_.comparison.report();
}

// Posting and acknowledgement.

// A post list grows no longer than what is in flight, so NCCL's window settles into two that take turns on the wire.
bool TxQueue::mayHold(Time now) const {
  return listed_ < std::min(transport_.traits.batch, inFlight_) && now < holdUntil_;
}

// A NIC takes turns among its queue pairs. So two slices side by side finish together, and with no third behind them
// the wire then idles. And a connection with two busy lanes takes a double share, which puts an all-to-all out of step.
bool TxQueue::keepsToLane(size_t slices, uint32_t connections) const {
  if (!transport_.traits.lanesShareWire || inFlight_ == 0) return false;
  return (inFlight_ == 1 && slices == 1) ||
         (connections > 1 && !route_.lanes.wereSet && !rail_.congested.load(std::memory_order_relaxed));
}

void TxQueue::post(Time now, bool spraying) {
  const auto slices = std::span(postList_).first(std::exchange(listed_, 0));
  uint32_t bytes = 0;
  for (const Slice& slice : slices) bytes += slice.length;
  const uint32_t lane = spraying ? lanes_.chooseByWeight(bytes)
                                 : lanes_.chooseEmptiest(keepsToLane(slices.size(), rail_.busyConnections()));
  for (Slice& slice : slices) {
    slice.timed = true;
    slice.postedAt = now;
    byLane_[lane].slices.push(slice);
    if (tracer_ != nullptr) tracer_->onSliceLeft(sendOf(slice).mark, status_.index, slice.length, slice.scheduled);
  }
  inFlight_ += slices.size();
  lanes_.onPosted(lane, slices.size(), bytes, rail_.busyConnections(), now);
  transport_.post(lane, slices);
}

void TxQueue::onDelivered(uint32_t index, uint32_t slices, LazyTime& now) {
  InFlight& lane = byLane_[index];
  uint64_t bytes = 0;
  for (; slices != 0 && !lane.slices.front().timed; --slices) bytes += acknowledge(lane).length;
  if (bytes != 0) countDelivered(bytes);
  if (slices != 0) onTimedDelivered(index, slices, now.get());
}

[[gnu::flatten]] void TxQueue::onTimedDelivered(uint32_t lane, uint32_t slices, Time now) {
  uint64_t bytes = 0;
  uint64_t measured = 0;
  uint64_t routine = 0;
  uint32_t timed = 0;
  Time postedAt{};
  for (uint32_t i = 0; i < slices; ++i) {
    const Slice& slice = acknowledge(byLane_[lane]);
    if (!slice.timed) {
      countDelivered(slice.length);
      continue;
    }
    ++timed;
    bytes += slice.length;
    postedAt = slice.postedAt;
    if (slice.measured) measured += slice.length;
    if (slice.routine) routine += slice.length;
    if (slice.windowed || window_ != nullptr) onRtt(lane, slice, now);
  }
  countDelivered(bytes);
  lanes_.onDelivered(lane, timed, bytes, rail_.busyConnections(), now);
  if (routine != 0) rail_.onRoutineDelivered(routine);
  if (measured != 0) {
    rate_.deliver(measured, postedAt, now);
    unmeasure(measured, now);
  }
  if (lanes_.isDueForReview()) reviewLanes(now);
  if (const std::optional<uint32_t> wanted = lanes_.laneToOpen()) openWhenDrained(*wanted, now);
}

void TxQueue::openWhenDrained(uint32_t lane, Time now) {
  if (lane < byLane_.size() && !byLane_[lane].slices.empty()) return;
  lanes_.onOpening(lane);
  if (!connection_.openLane({index_, lane, route_.generation}, /*vital=*/false))
    lanes_.onLane(lane, /*open=*/false, now);
}

// The lane's oldest slice is in the peer's memory.
const Slice& TxQueue::acknowledge(InFlight& lane) {
  const Slice& slice = lane.slices.pop();
  ++lane.acknowledged;
  --inFlight_;
  settle(sendOf(slice), slice.length);
  return slice;
}

void TxQueue::settle(Send& send, uint32_t bytes) {
  if ((send.undelivered -= bytes) != 0) return;
  send.done = true;
  send.memory = nullptr;
  --unfinished_;
  if (tracer_ != nullptr) tracer_->onDone(send.mark);
}

void TxQueue::countDelivered(uint64_t bytes) {
  deliveredBytes_ += bytes;
  status_.sent.fetch_add(bytes, std::memory_order_relaxed);
}

void TxQueue::onRtt(uint32_t lane, const Slice& slice, Time now) {
  const double rtt = toSeconds(now - slice.postedAt);
  if (slice.windowed) chargeWindow(-int64_t{slice.length});
  if (window_ == nullptr) return lanes_.onSprayedRtt(lane, rtt);
  if (slice.measured) window_->onDelivered(slice.length, rtt, rail_.busySince(), now);
}

void TxQueue::look(Time since, Time now) {
  if (measuredBytes_ == 0) return;
  Time oldest = since;
  for (const InFlight& lane : byLane_) {
    if (lane.slices.empty()) continue;
    const Slice& front = lane.slices.front();
    if (front.measured) oldest = std::min(oldest, front.postedAt);
    if (!front.timed && isMeasured(front.length)) behindUntimedAt_ = since;
  }
  // A wait behind bytes that nobody counts says nothing of the route.
  hasQueue_ = rate_.onStillOut(std::max(oldest, behindUntimedAt_), since) >= Params::kLoopSeconds;
  rail_.onLook(measuredBytes_ - waitingBytes_, now);
}

void TxQueue::reviewLanes(Time now) {
  if (lanes_.review(sprays(now), rail_.congested.load(std::memory_order_relaxed), now)) rail_.onUnevenLanes();
}

void TxQueue::unmeasure(uint64_t bytes, Time now) {
  measuredBytes_ -= bytes;
  if (bytes != 0 && measuredBytes_ == 0) rail_.onConnectionIdle(now);
}

// A quiesced route.

void TxQueue::abandon(Time now) {
  rate_.withdraw(measuredBytes_, now);
  unmeasure(measuredBytes_, now);
  chargeWindow(-static_cast<int64_t>(windowedBytes_));
}

void TxQueue::stop(std::deque<Slice>& replay, Time now) {
  abandon(now);
  for (const Slice& slice : std::span(postList_).first(std::exchange(listed_, 0))) replay.push_back(slice);
  while (!waiting_.empty()) replay.push_back(waiting_.pop());
  waitingBytes_ = 0;
  credit_ = unasked_ = 0;  // the receiver forgets its part too
  lanes_ = LaneBalancer(route_.lanes);
}

// A lane delivers in order, so the count says which slices have arrived. One that had landed only in part is written
// again with the same bytes, so a GPU that polls the buffer, as under LL, sees no change. NCCL posts the buffer again
// only after its receive has completed, which needs the replay.
void TxQueue::reconcile(uint32_t index, uint32_t arrived, std::deque<Slice>& replay) {
  if (index >= byLane_.size() || byLane_[index].slices.empty()) return;
  InFlight& lane = byLane_[index];
  const uint32_t arrivedWithoutAck = (arrived - lane.acknowledged) % ControlMessage::kValues;
  if (arrivedWithoutAck > lane.slices.size())
    throw Error(Fault::kRemote, "the peer's count of slices on route {} cannot be right", route_.health().label());
  for (uint32_t i = 0; i < arrivedWithoutAck; ++i) countDelivered(acknowledge(lane).length);
  for (; !lane.slices.empty(); --inFlight_) replay.push_back(lane.slices.pop());
}

void TxQueue::acknowledgeFilled(Sequence before) {
  for (InFlight& lane : byLane_) {
    while (!lane.slices.empty() && lane.slices.front().message->buffer < before)
      countDelivered(acknowledge(lane).length);
  }
}

}  // namespace braid
