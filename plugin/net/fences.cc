#include "net/fences.h"

#include <algorithm>

#include "common/error.h"

namespace braid {
namespace {

constexpr auto kComplaintOverdue = std::chrono::milliseconds(100);
constexpr auto kGoodbyePeriod = std::chrono::milliseconds(20);

}  // namespace

void Fences::adoptLanes() {
  link_.forEachTransport([&](ReceiveLanes& lanes) { lanes.adopt(*this, client_); });
}

// The sender opens a generation only after it has stopped the last, so a new first lane is a fence too.
bool Fences::admits(const Place& place) {
  Generation& generation = book_[place.route].generation;
  if (place.lane != 0) return book_.isOpen(place.route) && place.generation == generation;
  if (place.generation <= generation) return false;
  fence(place.route);
  generation = place.generation;
  client_.onOpening(place.route);
  return true;
}

void Fences::onLane(const Place& place) {
  if (place.lane == 0) {
    markOpen(place.route);
    repeatComplaints();
  }
  client_.onLanesChanged();
}

void Fences::onLetter(const Mailbox::Letter& letter) {
  const Note& note = letter.note;
  if (note.kind != Note::kFence) throw Error(Fault::kRemote, "the peer sent a note of kind {}", uint32_t{note.kind});
  if (book_.isOpen(note.route) && note.concerns(book_[note.route].generation)) {
    const bool knewAlready = has(complained_, note.route);
    const std::string why = knewAlready ? book_[note.route].lastError : peersReason(note.cause());
    fence(note.route);
    record(note.route, note.cause(), why);
    // A sender that follows its other connections off a route gives no cause.
    if (note.cause() != Cause::kChoice || knewAlready || book_.health(note.route).isDown())
      noteFailover(note.route, why);
  }
  // A repeated fence may name a generation that is long over. The sender then takes no notice of the answer.
  for (uint32_t lane = 0; letter.carrier && lane < kMaxLanesPerRoute; ++lane) {
    book_.tell(*letter.carrier, {Note::kReport, note.route, note.serial, received_[note.route][lane], lane});
  }
}

void Fences::fence(uint32_t route) {
  if (!book_.isOpen(route)) return;
  link_.of(route).lanes->fence(route, client_);
  markClosed(route);
  complained_ &= ~bit(route);
  saidGoodbye_ &= ~bit(route);
  troubledUntil_ = now_ + surroundings_.faults.routeTimeout;
  client_.onFenced(route);
  client_.onLanesChanged();
}

void Fences::condemn(uint32_t route, Cause cause, const std::string& why) {
  // The sender's own fence also breaks lanes, ahead of the note that says why.
  record(route, cause == Cause::kLane ? Cause::kChoice : cause, why);
  complained_ |= bit(route);
  complaints_[route] = {Note::kComplaint, route, book_[route].generation, static_cast<uint32_t>(cause)};
  complainedAt_ = now_;
  book_.tellAll(complaints_[route]);
}

void Fences::repeatComplaints() {
  forEachBit(complained_, [&](uint32_t route) { book_.tellAll(complaints_[route]); });
}

std::vector<Note> Fences::overdueNotes() const {
  std::vector<Note> notes;
  if (soundRoutes() != 0 && now_ < complainedAt_ + kComplaintOverdue) return notes;
  forEachBit(complained_, [&](uint32_t route) { notes.push_back(complaints_[route]); });
  return notes;
}

// A stream's acknowledgements are bytes, whose arrival shows, while a NIC's may be lost unseen. And soon after a fault,
// a lane that takes the goodbye may be one that the sender has given up.
bool Fences::takeLeave(Sequence unfilled, Time now) {
  if (!hasReceived_ || mailbox_.goodbyeDelivered) return true;
  const Note goodbye{Note::kGoodbye, 0, unfilled};
  if (complained_ != 0 || now < troubledUntil_) {
    if (now >= nextGoodbye_) {
      nextGoodbye_ = now + kGoodbyePeriod;
      liaison_.knock({goodbye});
    }
  } else if ((book_.isAllStreams() && routesWithNothingOut(/*onlyFirstLane=*/false) == book_.open()) ||
             (!book_.hasUnsent() && (routesWithNothingOut(/*onlyFirstLane=*/true) & saidGoodbye_) != 0)) {
    return true;
  }
  forEachBit(book_.open() & ~saidGoodbye_, [&](uint32_t route) { book_.tell(route, goodbye); });
  saidGoodbye_ = book_.open();
  book_.flush();
  return false;
}

RouteMask Fences::routesWithNothingOut(bool onlyFirstLane) {
  RouteMask routes = 0;
  forEachBit(book_.open(), [&](uint32_t route) {
    const Pulses pulses = book_[route].lanes.examine(route);
    const auto lanes = std::span(pulses).first(onlyFirstLane ? 1 : kMaxLanesPerRoute);
    if (std::none_of(lanes.begin(), lanes.end(), std::mem_fn(&Pulse::waiting))) routes |= bit(route);
  });
  return routes;
}

}  // namespace braid
