#include "net/outlet.h"

#include <algorithm>
#include <bit>

#include "route/slicer.h"

namespace braid {
namespace {

// A route with less than this ahead of it could run dry while a chain waits.
constexpr double kBusySeconds = 50e-6;

// Connections start and end at different times at the two ends, and an even all-to-all must not notice.
constexpr double kCrowdSlack = 1.25;

// A paced connection's share of the window goes in a few slices, so that it never runs dry.
constexpr double kSlicesInShare = 4;
constexpr uint32_t kSmallestPacedSlice = 32 << 10;

// Credit is only advice: the buffer is ours already. So a receiver that is stopped holds up its senders for this long,
// and no order of calls can make them wait for each other.
constexpr auto kPatience = std::chrono::milliseconds(250);

}  // namespace

Outlet::Outlet(const Transport<SendLanes>& transport, Liaison& liaison, uint32_t route, const RouteUse& use)
    : lanes_(*transport.lanes),
      liaison_(liaison),
      traits_(transport.traits),
      route_(route),
      use_(use),
      window_(traits_.sharesQueue ? &rail().window() : nullptr),
      laneSet_(use.lanes, use.laneRules),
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
  const bool waits = paid || (!small && isPaced(send, now));
  const double wait = metered ? use_.meter->queue(length, now) : 0;
  if (metered) meteredBytes_ += length;

  watchesForLoss_ |= send.advert.crowd != kUngated;
  metCrowd_ |= send.advert.crowd > kPrepaid;
  if (waits) {
    if (backlog_.empty()) patienceEnds_ = now + kPatience;
    backlog_.push({piece, paid});
    backlogBytes_ += length;
    if (paid) unasked_ += creditFor(length);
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

bool Outlet::isPaced(const Send& send, Time now) const {
  return window_ != nullptr ? !shorthanded_ && send.advert.crowd != kUngated && window_->caution().level() != 0
                            : sprays(now);
}

// The length of the next paced slice, or 0 if this connection has its share of the rail's window in flight.
uint32_t Outlet::allowance() const {
  const double share = window_ != nullptr ? static_cast<double>(window_->bytes()) / rail().busyConnections()
                                          : use_.meter->nominalRate() * laneSet_.sprayHorizon() / rail().crowd();
  const uint32_t slice = std::bit_floor(
      static_cast<uint32_t>(std::clamp<double>(share / kSlicesInShare, kSmallestPacedSlice, kMaxSliceBytes)));
  // One slice may always be in flight, so no connection waits for another.
  const bool fits =
      static_cast<double>(pacedBytes_) + slice / 2.0 < share && (window_ == nullptr || window_->hasRoom());
  return fits || pacedBytes_ == 0 ? slice : 0;
}

void Outlet::advance(Time now) {
  if (const Credit credit = std::min(unasked_, kMaxCredit); credit != 0 && lanes_.ask(route_, credit)) {
    unasked_ -= credit;
  }
  if (!backlog_.empty()) drainBacklog(now);
  if (heldCount_ != 0 && !shouldHold(now)) post(now, /*spraying=*/false);
}

void Outlet::onGrant(Credit credit, Time now) {
  credit_ += credit;
  patienceEnds_ = now + kPatience;
}

void Outlet::drainBacklog(Time now) {
  while (!backlog_.empty()) {
    auto& [rest, paid] = backlog_.front();
    uint32_t length = rest.length;
    if (paid && now < patienceEnds_ && needsCredit(*rest.send, now)) {
      length = std::clamp<int64_t>(credit_ * kCreditBytes, 0, length);
    }
    const bool paced = isPaced(*rest.send, now);
    if (paced) length = std::min(length, allowance());
    if (length == 0 || heldCount_ + posted_ == kMaxSlicesPerLane || !lanes_.hasRoom(route_)) return;

    if (paid) credit_ -= creditFor(length);
    if (paced) pacedBytes_ += length;
    if (paced && window_ != nullptr) window_->onPaced(length);
    backlogBytes_ -= length;
    hold({rest.takeFront(length), /*metered=*/true, paced, now}, /*queued=*/false, paid);
    if (rest.length == 0) backlog_.pop();
    post(now, paced && window_ == nullptr);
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
  lanes_.post(route_, lane, std::span(held_).first(count));
}

uint32_t Outlet::onDelivered(uint32_t lane, uint32_t slices, Time now) {
  uint64_t bytes = 0;
  uint64_t metered = 0;
  uint32_t finished = 0;
  for (uint32_t i = 0; i < slices; ++i) {
    const Flight flight = land(places_[lane], finished);
    bytes += flight.piece.length;
    if (flight.metered) metered += flight.piece.length;
    if (flight.paced || window_ != nullptr) onLanded(lane, flight, now);
  }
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
  }
  return flight;
}

void Outlet::onLanded(uint32_t lane, const Flight& flight, Time now) {
  const double roundTrip = toSeconds(now - flight.releasedAt);
  if (flight.paced) pacedBytes_ -= flight.piece.length;
  if (window_ == nullptr) return laneSet_.onSprayed(lane, roundTrip);
  if (flight.paced) window_->onPacedGone(flight.piece.length);
  if (flight.metered) window_->onDelivered(flight.piece.length, roundTrip, rail().busySince(), now);
}

void Outlet::tend(Time now) {
  if (window_ == nullptr || !watchesForLoss_) return;
  watchesForLoss_ = meteredBytes_ != 0;
  Caution& caution = window_->caution();
  if (lanes_.sawLoss(route_)) caution.onLoss(now);
  const uint32_t episodes = caution.episodes();
  if (std::exchange(episodesReported_, episodes) != episodes) lanes_.reportCaution(route_, caution.level());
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
  const uint64_t paced = std::exchange(pacedBytes_, 0);
  if (window_ != nullptr) window_->onPacedGone(paced);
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

void Outlet::close(std::vector<Piece>& orphans) {
  abandon();
  for (const Flight& flight : std::span(heldFlights_).first(std::exchange(heldCount_, 0)))
    orphans.push_back(flight.piece);
  while (!backlog_.empty()) orphans.push_back(backlog_.pop().piece);
  heldBytes_ = 0;
  backlogBytes_ = 0;
  unasked_ = 0;
  credit_ = 0;
}

// A lane delivers in order, so its count says which.
uint32_t Outlet::settle(uint32_t lane, uint32_t arrived, std::vector<Piece>& orphans) {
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
  use_.bytes->sent.fetch_add(land(lane, finished).piece.length, std::memory_order_relaxed);
  return finished;
}

void Outlet::open(Generation generation) {
  generation_ = generation;
  laneSet_ = {1, use_.laneRules};
  if (places_.empty()) places_.resize(1);
}

}  // namespace braid
