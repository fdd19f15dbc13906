#include "net/outlet.h"

#include <algorithm>

#include "route/slicer.h"

namespace braid {
namespace {

// A route with less than this ahead of it could run dry while a chain waits.
constexpr double kBusySeconds = 50e-6;

// Credit is only advice: the buffer is ours already. So a receiver that is stopped holds up its senders for this long,
// and no order of calls can make them wait for each other.
constexpr auto kPatience = std::chrono::milliseconds(250);

}  // namespace

Outlet::Outlet(SendLanes& lanes, LaneSupply* supply, const LaneTraits& traits, uint32_t route, const RouteUse& use)
    : lanes_(lanes),
      supply_(supply),
      traits_(traits),
      route_(route),
      use_(use),
      laneSet_(use.lanes, use.laneRules),
      flights_(use.lanes) {}

void Outlet::add(Send& send, uint32_t length, Time now) {
  const Piece piece{&send, send.cutBytes, length};
  send.cutBytes += length;
  const bool metered = isMetered(length);
  const bool free = send.advert.prepaid || length <= kMaxFreeBytes;
  const bool mayHold = free && metered && traits_.batch > 1 && posted_ != 0 && !laneSet_.uneven();
  const double wait = mayHold ? use_.meter->read(now).wait : 0;
  if (metered) {
    use_.meter->queue(length, now);
    meteredBytes_ += length;
  }

  if (!free) {
    if (unpaid_.empty()) patienceEnds_ = now + kPatience;
    unpaid_.push(piece);
    unasked_ += creditFor(length);
    return;
  }
  const bool queued = wait >= kBusySeconds;
  if (heldCount_ == 0 || !queued) holdUntil_ = queued ? now + fromSeconds(wait / 2) : now;
  release(piece, metered, /*paid=*/false, queued, now);
}

void Outlet::advance(Time now) {
  if (const Credit credit = std::min(unasked_, kMaxCredit); credit != 0 && lanes_.ask(route_, credit))
    unasked_ -= credit;
  spendCredit(now);
  if (heldCount_ != 0 && !shouldHold(now)) post(now);
}

void Outlet::onGrant(Credit credit, Time now) {
  credit_ += credit;
  patienceEnds_ = now + kPatience;
}

void Outlet::spendCredit(Time now) {
  const bool impatient = now >= patienceEnds_;
  while (!unpaid_.empty() && (credit_ > 0 || impatient) && heldCount_ + posted_ < kMaxSlicesPerLane &&
         lanes_.hasRoom(route_)) {
    Piece& rest = unpaid_.front();
    Piece piece = rest;
    if (!impatient && credit_ < creditFor(rest.length)) piece.length = static_cast<uint32_t>(credit_) * kCreditBytes;
    credit_ -= creditFor(piece.length);
    rest.offset += piece.length;
    rest.length -= piece.length;
    if (rest.length == 0) unpaid_.pop();
    holdUntil_ = now;
    release(piece, /*metered=*/true, /*paid=*/true, /*queued=*/false, now);
  }
}

void Outlet::release(const Piece& piece, bool metered, bool paid, bool queued, Time now) {
  Send& send = *piece.send;
  send.releasedBytes += piece.length;
  ++send.slices;
  ++send.undelivered;
  heldFlights_[heldCount_] = {&send, piece.length, metered};
  held_[heldCount_++] = {.source = send.data + piece.offset,
                         .target = send.advert.address + piece.offset,
                         .localKey = send.memory->localKeys[route_],
                         .remoteKey = send.advert.keys[route_],
                         .buffer = send.buffer,
                         .offset = piece.offset,
                         .length = piece.length,
                         .total = send.releasedBytes == send.size ? send.slices : 0,
                         .queued = queued,
                         .paid = paid};
  if (!shouldHold(now)) post(now);
}

// A chain grows no longer than what is in flight, so a window settles into two chains that take turns on the wire.
bool Outlet::shouldHold(Time now) const { return heldCount_ < std::min(traits_.batch, posted_) && now < holdUntil_; }

void Outlet::post(Time now) {
  const uint32_t count = std::exchange(heldCount_, 0);
  uint32_t bytes = 0;
  for (const Flight& flight : std::span(heldFlights_).first(count)) bytes += flight.length;
  // Two slices that share the wire finish together, and with no third behind them the wire then idles.
  const uint32_t lane = laneSet_.choose(bytes, traits_.lanesShareWire && posted_ == 1 && count == 1);
  for (const Flight& flight : std::span(heldFlights_).first(count)) flights_[lane].push(flight);
  posted_ += count;
  laneSet_.onPosted(lane, count, bytes, now);
  lanes_.post(route_, lane, std::span(held_).first(count));
}

uint32_t Outlet::onDelivered(uint32_t lane, uint32_t slices, Time now) {
  uint64_t bytes = 0;
  uint64_t metered = 0;
  uint32_t finished = 0;
  for (uint32_t i = 0; i < slices; ++i) {
    const Flight flight = flights_[lane].pop();
    bytes += flight.length;
    if (flight.metered) metered += flight.length;
    Send& send = *flight.send;
    if (--send.undelivered == 0 && send.releasedBytes == send.size) {
      send.done = true;
      send.memory = nullptr;
      ++finished;
    }
  }
  posted_ -= slices;
  meteredBytes_ -= metered;
  if (metered != 0) use_.meter->deliver(metered, now);
  use_.bytes->sent.fetch_add(bytes, std::memory_order_relaxed);
  laneSet_.onDelivered(lane, slices, bytes, now);
  orderLane(now);
  return finished;
}

void Outlet::open(Time now) {
  laneSet_.wantOpen(now);
  orderLane(now);
}

void Outlet::orderLane(Time now) {
  const std::optional<uint32_t> lane = laneSet_.takeWish();
  if (lane && (supply_ == nullptr || !supply_->order(route_, *lane))) laneSet_.onOrder(*lane, /*open=*/false, now);
}

void Outlet::onLane(uint32_t lane, bool open, Time now) {
  if (lane >= flights_.size()) flights_.resize(lane + 1);
  laneSet_.onOrder(lane, open, now);
}

}  // namespace braid
