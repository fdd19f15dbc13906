#include "net/failover.h"

#include "common/error.h"

namespace braid {

Failover::Failover(const Established<SendLanes>& link, const Surroundings& surroundings, Dispatcher& dispatcher,
                   SendLanes::Observer& observer, const Sequence& nextAdvert)
    : Warden(link, surroundings),
      link_(link),
      dispatcher_(dispatcher),
      observer_(observer),
      nextAdvert_(nextAdvert),
      keeper_(book_, link, surroundings) {}

void Failover::adoptLanes() {
  link_.forEachTransport([&](SendLanes& lanes) { lanes.adopt(*this, observer_); });
}

bool Failover::admits(const Place& place) {
  return place.generation == book_[place.route].generation && book_.isOpen(place.route) == (place.lane != 0);
}

void Failover::onLane(const Place& place) {
  if (place.lane == kSidePlace) return keeper_.onExpress(place.route);
  if (place.lane != 0) return dispatcher_.onLane(place.route, place.lane, /*open=*/true);
  keeper_.onOpened(place.route, now_);
  markOpen(place.route);
  resume(place.route);
  repeatFences();
}

void Failover::onRefusal(const Mailbox::Refusal& refusal) {
  const Place& place = refusal.place;
  if (!admits(place) || peer_.look(now_)) return;
  if (place.lane == 0 || place.lane == kSidePlace) return keeper_.onRefusal(refusal, now_);
  dispatcher_.onLane(place.route, place.lane, /*open=*/false);
}

void Failover::onLetter(const Mailbox::Letter& letter) {
  switch (letter.note.kind) {
    case Note::kComplaint:
      return onComplaint(letter.note);
    case Note::kReport:
      return onReport(letter.note);
    case Note::kGoodbye:
      return onGoodbye(letter.note);
    default:
      throw Error(Fault::kRemote, "the peer sent a note of kind {}", uint32_t{letter.note.kind});
  }
}

// The receiver may also be left with lanes whose opening failed at this end.
void Failover::onComplaint(const Note& note) {
  if (book_.isOpen(note.route) && note.concerns(book_[note.route].generation)) {
    return accuse(note.route, note.cause(), peersReason(note.cause()));
  }
  book_.tellAll({Note::kFence, note.route, note.serial, static_cast<uint32_t>(Cause::kChoice)});
}

void Failover::condemn(uint32_t route, Cause cause, const std::string& why) {
  stop(route);
  record(route, cause, why);
  keeper_.onClosed(route, cause, now_);
  fences_[route] = {{Note::kFence, route, book_[route].generation, static_cast<uint32_t>(cause)},
                    bit(kMaxLanesPerRoute) - 1};
  repeatFences();
  ++surroundings_.counts.fences;
  if (cause == Cause::kChoice && why.empty()) return;
  noteFailover(route, why);
  ++surroundings_.counts.failovers;
}

void Failover::stop(uint32_t route) {
  link_.of(route).lanes->fence(route, observer_);
  markClosed(route);
  dispatcher_.close(route);
  if (filledBefore_) dispatcher_.settleFilled(*filledBefore_);
}

void Failover::repeatFences() {
  for (const Fence& fence : fences_) {
    if (fence.unreported != 0) book_.tellAll(fence.note);
  }
}

void Failover::onReport(const Note& note) {
  Fence& fence = fences_[note.route];
  if (!has(fence.unreported, note.lane) || !note.concerns(fence.note.serial)) return;
  fence.unreported &= ~bit(note.lane);
  const uint32_t replays = dispatcher_.settle(note.route, note.lane, note.value);
  replays_ += replays;
  surroundings_.counts.replays += replays;
  resume(note.route);
}

// A new generation carries no data until the last is settled, so the receiver's counts stand still meanwhile.
void Failover::resume(uint32_t route) {
  if (book_.isOpen(route) && dispatcher_.mayOpen(route)) dispatcher_.open(route, book_[route].generation);
}

void Failover::onGoodbye(const Note& note) {
  const Sequence latest = nextAdvert_ + kEagerWindowMessages;
  filledBefore_ = latest - (latest - note.serial) % Note::kSerials;
  dispatcher_.settleFilled(*filledBefore_);
  forEachBit(book_.open(), [&](uint32_t route) { resume(route); });
  peer_.doubt();
}

void Failover::onPeerLeft() {
  forEachBit(filledBefore_ && dispatcher_.busy() ? book_.open() : 0, [&](uint32_t route) { stop(route); });
}

void Failover::mend(bool inDemand) {
  if (inDemand && surroundings_.faults.failover) followOthers();
  const RouteKeeper::Needs needs{.inDemand = inDemand,
                                 .relief = dispatcher_.wishes(),
                                 .suspicious = watchdog_.suspectsRoute(),
                                 .stranded = dispatcher_.isStranded(),
                                 .usesLastResort = dispatcher_.takeUseOfLastResort(),
                                 .peerAnsweredAt = peer_.answeredAt()};
  forEachBit(keeper_.keep(needs, now_), [&](uint32_t route) { condemn(route, Cause::kChoice, ""); });
}

// What one connection has found out spares the others the wait.
void Failover::followOthers() {
  RouteMask down = 0;
  forEachBit(book_.open(), [&](uint32_t route) { down |= book_.health(route).isInOutage() ? bit(route) : 0; });
  if (down == book_.open()) return;
  forEachBit(down, [&](uint32_t route) { condemn(route, Cause::kChoice, book_.health(route).lastError()); });
}

}  // namespace braid
