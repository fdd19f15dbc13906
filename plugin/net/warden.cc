#include "net/warden.h"

#include "common/error.h"
#include "net/telemetry/self.h"

namespace braid {
namespace {

// A peer that needs this end knocks again before this is over.
constexpr auto kSummonsLasts = std::chrono::milliseconds(1500);

}  // namespace

// The peer writes of a lane only after it is in the nursery. So the letters are taken first, and read last.
void Warden::react(Time now, bool needsPeer) {
  now_ = now;
  mailbox_.lower();
  const Mailbox::Mail mail = mailbox_.takeMail();
  adoptLanes();
  for (const Mailbox::Letter& letter : mail.letters) {
    if (!has(book_.all(), letter.note.route))
      throw Error(Fault::kRemote, "the peer wrote of a route that is not there");
    onLetter(letter);
  }
  for (const Mailbox::Refusal& refusal : mail.refusals) onRefusal(refusal);
  if (mail.knocked) summonedUntil_ = now + kSummonsLasts;

  // Lanes also break when the peer closes in good order, so their faults wait until someone cares.
  const bool inDemand = needsPeer || now < summonedUntil_;
  forEachBit(inDemand ? soundRoutes() : 0, [&](uint32_t route) {
    if (const std::string why = mailbox_.takeFault(route); !why.empty()) accuse(route, Cause::kLane, why);
  });
  if (!peer_.isLeaving()) mend(inDemand || std::exchange(wasUsed_, false));
  prepareMirrors();
  book_.flush();
}

void Warden::tick(Time now, bool needsPeer, bool progressed) {
  now_ = now;
  if (progressed) {
    watchdog_.onProgress(now);
    wasUsed_ = true;
  } else if (!peer_.isLeaving()) {
    watchdog_.onStandstill(now, needsPeer && surroundings_.faults.failover);
  }
  forEachBit(surroundings_.faults.failover && !peer_.isLeaving() ? soundRoutes() : 0, [&](uint32_t route) {
    if (const auto verdict = watchdog_.judge(route, now)) accuse(route, verdict->cause, verdict->why);
  });
  react(now, needsPeer);

  const bool cutOff = needsPeer && isCutOff();
  if (progressed || (!isCutOff() && watchdog_.isSettled())) peer_.onWell();
  peer_.tick(now, cutOff);
  if (peer_.hasLeft()) onPeerLeft();
  std::vector<Note> overdue = overdueNotes();
  const bool reason = !overdue.empty() || watchdog_.suspectsPeer();
  if ((needsPeer || reason) && peer_.takeTurnToKnock(now, reason)) liaison_.knock(std::move(overdue));
}

bool Warden::needsTick() const {
  return !peer_.isLeaving() && (!watchdog_.isSettled() || book_.hasUnsent() || isMending() || now_ < summonedUntil_);
}

void Warden::accuse(uint32_t route, Cause cause, const std::string& why) {
  if (peer_.look(now_)) return;
  if (!surroundings_.faults.failover)
    throw Error(Fault::kRemote, "route {} failed: {}", book_.health(route).label(), why);
  condemn(route, cause, why);
}

void Warden::onAdopted(const Place& place) {
  if (place.lane == kSidePlace) {
    eagerBytes_ = book_[place.route].use.bytes;
    // The eager messages that are repeated may be more than a new stream holds unread.
    summonedUntil_ = now_ + kSummonsLasts;
  }
  onLane(place);
}

// Mirrors take as much pinned memory again as the buffers, so they are registered only when the near routes are gone.
void Warden::prepareMirrors() {
  const RouteMask rdma = soundRoutes() & book_.main();
  if ((rdma & ~book_.far()) != 0) return;
  forEachBit(rdma & ~mirrored_, [&](uint32_t route) { liaison_.registerMirrors(route); });
  mirrored_ |= rdma;
}

void Warden::markOpen(uint32_t route) {
  book_.markOpen(route);
  failed_ &= ~bit(route);
  book_.health(route).onProven(now_);
}

void Warden::markClosed(uint32_t route) {
  book_.markClosed(route);
  watchdog_.forget(route);
  mailbox_.takeFault(route);
}

void Warden::record(uint32_t route, Cause cause, const std::string& why) {
  book_[route].lastError = why;
  if (cause == Cause::kLane) {
    book_.health(route).onLaneFailure(why, now_);
  } else if (cause != Cause::kChoice) {
    book_.health(route).onFailure(why, now_);
  }
}

void Warden::noteFailover(uint32_t route, const std::string& why) {
  ++book_[route].failovers;
  failed_ |= bit(route);
  lastFailover_ = text("{}: {}", book_.health(route).label(), why);
  lastFailoverAt_ = now_;
}

void Warden::describe(watch::ConnectionRecord& record) const {
  static_assert(watch::kMostRoutes == kMaxRoutes);
  record.peerLeft = peer_.isLeaving() ? 1 : 0;
  record.replays = replays_;
  record.routeCount = std::popcount(book_.all());
  record.failovers = 0;
  forEachBit(book_.all(), [&](uint32_t route) {
    const RouteUse& use = book_[route].use;
    const bool doubted = has(failed_, route) || use.health->isDown() || !use.health->railIsUp();
    const bool down = book_.isOpen(route) ? !has(soundRoutes(), route) || !use.health->railIsUp() : doubted;
    watch::RouteRecord& described = record.routes[route];
    described.remote = use.remote;
    described.rail = use.bytes->rail;
    described.state = down ? watch::RouteState::kDown : watch::RouteState::kStandby;
    described.lastResort = use.duty == Duty::kLastResort ? 1 : 0;
    described.failovers = book_[route].failovers;
    record.failovers += described.failovers;
  });
  record.lastFailoverAt = watch::stampOf(lastFailoverAt_);
  record.lastCause.set(lastFailover_);
}

const char* Warden::peersReason(Cause cause) {
  switch (cause) {
    case Cause::kLinkDown:
      return "the peer says that the link is down";
    case Cause::kSilence:
      return "the peer gets no acknowledgements on it";
    case Cause::kLane:
      return "the peer says that a lane has failed";
    case Cause::kChoice:
      break;
  }
  return "the peer has closed it";
}

}  // namespace braid
