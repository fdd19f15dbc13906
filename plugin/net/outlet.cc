#include "net/outlet.h"

#include <algorithm>

#include "route/slicer.h"

namespace braid {
namespace {

// A route with less than this ahead of it could run dry while a chain waits.
constexpr double kBusySeconds = 50e-6;

// Connections start and end at different times at the two ends, and an even all-to-all must not notice.
constexpr double kCrowdSlack = 1.25;

}  // namespace

Outlet::Outlet(const Transport<SendLanes>& transport, Liaison& liaison, uint32_t route, const RouteUse& use,
               watch::Journal* journal)
    : lanes_(*transport.lanes),
      liaison_(liaison),
      journal_(journal),
      traits_(transport.traits),
      route_(route),
      use_(use),
      laneSet_(use.lanes, use.laneRules),
      pacer_(*use.meter, traits_.sharesQueue),
      places_(use.lanes) {
  if (use.duty == Duty::kHome) rail().onConnectionOpened();
}

void Outlet::add(const Piece& piece, Time now) {
  const Send& send = *piece.send;
  const uint32_t length = piece.length;
  const bool metered = isMetered(length);
  if (metered && meteredBytes_ == 0) rail().onConnectionBusy(use_.bytes->sent.load(std::memory_order_relaxed), now);
  if (send.advert.crowd == kCongested) rail().onPeersCongestion(now);
  const bool small = length <= kMaxFreeBytes;
  const bool paid = !small && needsCredit(send, now);
  const bool waits = paid || (!small && pacer_.paces(send.advert.crowd, sprays(now)));
  const double wait = metered ? use_.meter->queue(length, now) : 0;
  if (metered) meteredBytes_ += length;

  pacer_.onPiece(send.advert.crowd);
  metCrowd_ |= send.advert.crowd > kPrepaid;
  if (waits) {
    if (backlog_.empty()) purse_.startWaiting(now);
    backlog_.push({piece, paid});
    backlogBytes_ += length;
    if (paid) purse_.want(length);
    return;
  }
  const bool queued = wait >= kBusySeconds && traits_.batch > 1 && posted_ != 0;
  if (heldCount_ == 0 || !queued) holdUntil_ = queued ? now + fromSeconds(wait / 2) : now;
  hold({piece, metered, /*paced=*/false, now}, queued, /*paid=*/false);
  if (!shouldHold(now)) post(now, /*spraying=*/false);
}

bool Outlet::needsCredit(const Send& send, Time now) const {
  const Crowd theirs = send.advert.crowd;
  return theirs > kPrepaid && (theirs >= kCongested || theirs > kCrowdSlack * rail().usualCrowd() ||
                               rail().hasThinnedOut(now) || sprays(now));
}

bool Outlet::sprays(Time now) const { return laneSet_.maySpray() && rail().sprays(now); }

void Outlet::advance(Time now) {
  purse_.ask(lanes_, route_);
  if (!backlog_.empty()) drainBacklog(now);
  if (heldCount_ != 0 && !shouldHold(now)) post(now, /*spraying=*/false);
}

void Outlet::drainBacklog(Time now) {
  while (!backlog_.empty()) {
    auto& [rest, paid] = backlog_.front();
    uint32_t length = paid && needsCredit(*rest.send, now) ? purse_.allows(rest.length, now) : rest.length;
    const bool paced = pacer_.paces(rest.send->advert.crowd, sprays(now));
    if (paced) length = std::min(length, pacer_.allowance(laneSet_.sprayHorizon()));
    if (length == 0 || heldCount_ + posted_ == kMaxSlicesPerLane || !lanes_.hasRoom(route_)) return;

    if (paid) purse_.spend(length);
    if (paced) pacer_.onLeft(length);
    backlogBytes_ -= length;
    hold({rest.takeFront(length), /*metered=*/true, paced, now}, /*queued=*/false, paid);
    if (rest.length == 0) backlog_.pop();
    post(now, /*spraying=*/paced && !pacer_.keepsToWindow());
  }
}

// A NIC knows a mirror by the GPU's addresses, and a socket by its own.
void Outlet::hold(const Flight& flight, bool queued, bool paid) {
  const Piece& piece = flight.piece;
  const Send& send = *piece.send;
  heldBytes_ += piece.length;
  heldFlights_[heldCount_] = flight;
  held_[heldCount_++] = {
      .source = (traits_.streams ? Stager::onHost(send.data, send.memory) : send.data) + piece.offset,
      .target = send.advert.address + piece.offset,
      .localKey = send.memory->localKeys[route_],
      .remoteKey = traits_.streams ? 0 : send.advert.keys[route_],
      .buffer = send.buffer,
      .offset = piece.offset,
      .length = piece.length,
      .last = piece.offset + piece.length == send.size,
      .staged = send.advert.staged,
      .queued = queued,
      .paid = paid};
}

// A chain grows no longer than what is in flight, so a window settles into two chains that take turns on the wire.
bool Outlet::shouldHold(Time now) const { return heldCount_ < std::min(traits_.batch, posted_) && now < holdUntil_; }

void Outlet::post(Time now, bool spraying) {
  const uint32_t count = std::exchange(heldCount_, 0);
  const uint32_t bytes = std::exchange(heldBytes_, 0);
  // Two slices that share the wire finish together, and with no third behind them the wire then idles.
  const bool follows = traits_.lanesShareWire && posted_ == 1 && count == 1;
  const uint32_t lane = spraying ? laneSet_.chooseForSpray(bytes) : laneSet_.choose(follows);
  for (const Flight& flight : std::span(heldFlights_).first(count)) places_[lane].flights.push(flight);
  posted_ += count;
  laneSet_.onPosted(lane, count, bytes, now);
  if (journal_ != nullptr) [[unlikely]]
    traceChain(count);
  lanes_.post(route_, lane, std::span(held_).first(count));
}

void Outlet::traceChain(uint32_t count) const {
  for (uint32_t i = 0; i < count; ++i)
    journal_->onSliceLeft(heldFlights_[i].piece.send->mark, use_.bytes->rail, held_[i].length, held_[i].paid);
}

uint32_t Outlet::onDelivered(uint32_t lane, uint32_t slices, Time now) {
  uint64_t bytes = 0;
  uint64_t metered = 0;
  uint32_t finished = 0;
  for (uint32_t i = 0; i < slices; ++i) {
    const Flight flight = land(places_[lane], finished);
    bytes += flight.piece.length;
    if (flight.metered) metered += flight.piece.length;
    if (flight.paced || pacer_.keepsToWindow()) onLanded(lane, flight, now);
  }
  deliveredBytes_ += bytes;
  takeOff(metered);
  if (metered != 0) use_.meter->deliver(metered, now);
  const uint64_t sent = use_.bytes->sent.fetch_add(bytes, std::memory_order_relaxed) + bytes;
  if (metered != 0) rail().onProgress(sent, now);
  laneSet_.onDelivered(lane, slices, bytes, now);
  if (laneSet_.isDueForReview()) review(now);
  orderLane(now);
  return finished;
}

Outlet::Flight Outlet::land(Lane& lane, uint32_t& finished) {
  const Flight flight = lane.flights.pop();
  ++lane.landed;
  --posted_;
  Send& send = *flight.piece.send;
  send.undelivered -= flight.piece.length;
  if (send.undelivered == 0) {
    send.done = true;
    send.memory = nullptr;
    ++finished;
    if (journal_ != nullptr) [[unlikely]]
      journal_->onDone(send.mark);
  }
  return flight;
}

void Outlet::onLanded(uint32_t lane, const Flight& flight, Time now) {
  const double roundTrip = toSeconds(now - flight.releasedAt);
  if (flight.paced) pacer_.onGone(flight.piece.length);
  if (flight.metered) pacer_.onDelivered(flight.piece.length, roundTrip, now);
  if (!pacer_.keepsToWindow()) laneSet_.onSprayed(lane, roundTrip);
}

void Outlet::review(Time now) {
  const bool spraying = sprays(now);
  const bool isShort = rail().fallsShort();
  const bool uneven = laneSet_.review(spraying, isShort, now);
  // Spraying among many peers falls a little short by itself, so that is no reason to go on.
  const bool congested = std::exchange(metCrowd_, false) && isShort && !spraying;
  if ((uneven || congested) && laneSet_.maySpray()) rail().onCongestion(now);
}

void Outlet::abandon() {
  use_.meter->withdraw(meteredBytes_);
  takeOff(meteredBytes_);
  pacer_.abandon();
}

void Outlet::takeOff(uint64_t metered) {
  meteredBytes_ -= metered;
  if (metered != 0 && meteredBytes_ == 0) rail().onConnectionIdle();
}

void Outlet::orderLane(Time now) {
  const std::optional<uint32_t> lane = laneSet_.takeWish();
  if (lane && !liaison_.order({route_, *lane, generation_}, /*vital=*/false))
    laneSet_.onOrder(*lane, /*open=*/false, now);
}

void Outlet::onLane(uint32_t lane, bool open, Time now) {
  if (lane >= places_.size()) places_.resize(lane + 1);
  laneSet_.onOrder(lane, open, now);
}

void Outlet::close(std::deque<Piece>& orphans) {
  abandon();
  for (const Flight& flight : std::span(heldFlights_).first(std::exchange(heldCount_, 0)))
    orphans.push_back(flight.piece);
  while (!backlog_.empty()) orphans.push_back(backlog_.pop().piece);
  heldBytes_ = 0;
  backlogBytes_ = 0;
  purse_ = {};
}

// A lane delivers in order, so its count says which.
uint32_t Outlet::settle(uint32_t lane, uint32_t arrived, std::deque<Piece>& orphans) {
  if (lane >= places_.size() || places_[lane].flights.empty()) return 0;
  Lane& place = places_[lane];
  const uint32_t unacknowledged = (arrived - place.landed) % Note::kValues;
  if (unacknowledged > place.flights.size())
    throw Error(Fault::kRemote, "the peer's count of slices on route {} cannot be right", use_.health->label());
  uint32_t finished = 0;
  for (uint32_t i = 0; i < unacknowledged; ++i) finished += landInDoubt(place);
  for (; !place.flights.empty(); --posted_) orphans.push_back(place.flights.pop().piece);
  return finished;
}

uint32_t Outlet::settleFilled(Sequence before) {
  uint32_t finished = 0;
  for (Lane& place : places_) {
    while (!place.flights.empty() && isAfter(before, place.flights.front().piece.send->buffer)) {
      finished += landInDoubt(place);
    }
  }
  return finished;
}

// Its time says nothing of the route's rate.
uint32_t Outlet::landInDoubt(Lane& lane) {
  uint32_t finished = 0;
  const uint32_t bytes = land(lane, finished).piece.length;
  deliveredBytes_ += bytes;
  use_.bytes->sent.fetch_add(bytes, std::memory_order_relaxed);
  return finished;
}

void Outlet::open(Generation generation) {
  generation_ = generation;
  laneSet_ = {1, use_.laneRules};
  if (places_.empty()) places_.resize(1);
}

}  // namespace braid
