#include "route/gate.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace braid {
namespace {

// A whole chunk of NCCL's where the window allows, since each grant is a message and may split a slice.
constexpr Credit kLargestQuantum = creditFor(128 << 10);
constexpr Credit kSmallestQuantum = creditFor(32 << 10);
constexpr uint64_t kLeastQuantaInWindow = 16;

// A peer is overdue after this many usual turnarounds without progress.
constexpr double kLeaseTurnarounds = 4;
constexpr double kFirstTurnaround = 5e-3;
constexpr double kTurnaroundGain = 1.0 / 8;
// In usual turnarounds: a peer that was stopped says nothing of the others.
constexpr double kLongestSample = 8;

// A sender that tires of waiting sends, and asks again for its next slices, so this is far above kMaxCredit.
constexpr Credit kMostUnanswered = Credit{1} << 31;

}  // namespace

Gate::Claim::Claim(Gate& gate, uint64_t peer) : gate_(gate), peer_(gate.join(*this, peer)) {}

Gate::Peer& Gate::join(Claim& claim, uint64_t id) {
  const std::lock_guard lock(mutex_);
  Peer& peer = peers_.try_emplace(id, id).first->second;
  peer.claims.push_back(&claim);
  return peer;
}

Gate::Claim::~Claim() {
  forgetCredit();
  const std::lock_guard lock(gate_.mutex_);
  if (buffers_ != 0) release(buffers_, prepaid_);
  peer_.claims.remove(this);
  if (gate_.lastServed_ == &peer_) gate_.lastServed_ = nullptr;
  if (peer_.claims.empty()) gate_.peers_.erase(uint64_t{peer_.id});
}

void Gate::Claim::forgetCredit() {
  const std::lock_guard lock(gate_.mutex_);
  gate_.hold(*this, -held_, peer_.since);
  peer_.wanted -= std::exchange(wanted_, 0);
  granted_.store(0, std::memory_order_relaxed);
  unanswered_ = 0;
  gate_.lineUp(peer_);
  gate_.nextOverdue_ = Time::min();  // so that the next to look finds the room
}

Crowd Gate::Claim::open(uint32_t capacity) {
  const std::lock_guard lock(gate_.mutex_);
  if (buffers_++ == 0) ++gate_.claimsExpected_;
  if (peer_.buffers++ == 0) ++gate_.peersExpected_;
  const Credit credit = creditFor(capacity);
  if (!gate_.mayPrepay(peer_, credit)) return gate_.crowd();
  prepaid_ += credit;
  gate_.prepaid_ += credit;
  return kPrepaid;
}

bool Gate::mayPrepay(const Peer& peer, Credit credit) const {
  // The first of many peers also seems alone, for a moment.
  if (peersExpected_ == 1 && (lastServed_ == &peer || !expectsMany_.load(std::memory_order_relaxed))) return true;
  return !fixedWidth_ && (window_.unlimited() || (line_.empty() && prepaid_ + credit <= room()));
}

Crowd Gate::crowd() const {
  if (fixedWidth_) return kAlwaysAsk;
  return std::clamp<uint64_t>(uint64_t{claimsExpected_} * rail_.sharers, kPrepaid + 1, kCongested - 1);
}

void Gate::Claim::close(uint32_t capacity, bool prepaid) {
  const std::lock_guard lock(gate_.mutex_);
  gate_.lastServed_ = &peer_;
  release(1, prepaid ? creditFor(capacity) : 0);
}

void Gate::Claim::release(uint32_t buffers, uint64_t prepaid) {
  if ((buffers_ -= buffers) == 0) --gate_.claimsExpected_;
  if ((peer_.buffers -= buffers) == 0) --gate_.peersExpected_;
  prepaid_ -= prepaid;
  gate_.prepaid_ -= prepaid;
}

bool Gate::Claim::ask(Credit credit, Time now) {
  if (credit > kMostUnanswered - unanswered_) return false;
  unanswered_ += credit;
  const std::lock_guard lock(gate_.mutex_);
  wanted_ += credit;
  peer_.wanted += credit;
  gate_.lineUp(peer_);
  gate_.admit(now);
  return true;
}

void Gate::Claim::spend(Credit credit, Time now) {
  const std::lock_guard lock(gate_.mutex_);
  const double busy = gate_.load_ != 0 ? std::max(0.0, toSeconds(now - gate_.countedUntil_)) : 0;
  gate_.countedUntil_ = std::max(gate_.countedUntil_, now);
  const uint64_t bytes = uint64_t{credit} * kCreditBytes + gate_.heard_.exchange(0, std::memory_order_relaxed);
  if (gate_.load_ != 0) gate_.window_.onArrival(bytes, busy, !gate_.line_.empty());
  // A slice that did not wait for its grant says nothing of the way there and back.
  const bool waited = held_ >= credit && granted_.load(std::memory_order_relaxed) == 0 && now > peer_.since;
  if (std::exchange(peer_.fresh, false) && waited) gate_.noteTurnaround(toSeconds(now - peer_.since));

  gate_.hold(*this, -int64_t{credit}, now);
  if (peer_.inGroup.taken()) {
    peer_.since = now;
    peer_.inGroup.goToBack(gate_.group_);
  }
  gate_.lineUp(peer_);
  gate_.admit(now);
}

Credit Gate::Claim::collect(Time now) {
  if (now >= gate_.nextOverdue_.load(std::memory_order_relaxed)) {
    const std::lock_guard lock(gate_.mutex_);
    gate_.admit(now);
  }
  if (granted_.load(std::memory_order_relaxed) == 0) return 0;
  const Credit credit = granted_.exchange(0, std::memory_order_relaxed);
  unanswered_ -= credit;
  return credit;
}

Credit Gate::Claim::collectAll(Time now) {
  {
    const std::lock_guard lock(gate_.mutex_);
    gate_.grant(*this, wanted_, now);
    gate_.lineUp(peer_);
  }
  return collect(now);
}

uint64_t Gate::room() const {
  const uint64_t window = fixedWidth_ ? uint64_t{kLargestQuantum} * *fixedWidth_ : window_.bytes() / kCreditBytes;
  return window - std::min(window, load_);
}

Credit Gate::quantum() const {
  if (fixedWidth_) return kLargestQuantum;
  const uint64_t part = std::bit_floor(window_.bytes() / kCreditBytes / kLeastQuantaInWindow);
  return std::clamp<uint64_t>(part, kSmallestQuantum, kLargestQuantum);
}

// An overdue peer stays out until it has spent what it holds.
void Gate::lineUp(Peer& peer) {
  if (peer.wanted == 0 || (peer.held != 0 && !peer.inGroup.taken())) return peer.inLine.leave(line_);
  if (!peer.inLine.taken()) peer.inLine.goToBack(line_);
}

void Gate::admit(Time now) {
  dropOverdue(now);
  while (!line_.empty()) {
    Peer& peer = *line_.front();
    // Of a peer's connections, the one that has waited longest: NCCL is done when the last of its channels is.
    Claim* claim = nullptr;
    for (Claim* other : peer.claims) {
      if (other->wanted_ != 0 && (claim == nullptr || other->lastTurn_ < claim->lastTurn_)) claim = other;
    }
    const Credit credit = std::min(claim->wanted_, quantum());
    const bool groupIsFull =
        fixedWidth_ && !peer.inGroup.taken() && std::cmp_greater_equal(group_.size(), *fixedWidth_);
    if (groupIsFull || (load_ != 0 && credit > room())) break;
    grant(*claim, credit, now);
    peer.inLine.leave(line_);
    lineUp(peer);
  }
  nextOverdue_.store(group_.empty() ? Time::max() : group_.front()->since + lease(), std::memory_order_relaxed);
}

Duration Gate::lease() const { return fromSeconds(kLeaseTurnarounds * turnaround_.value_or(kFirstTurnaround)); }

void Gate::dropOverdue(Time now) {
  while (!group_.empty() && now >= group_.front()->since + lease()) {
    Peer& peer = *group_.front();
    load_ -= peer.held;
    peer.inGroup.leave(group_);
    lineUp(peer);
  }
}

void Gate::grant(Claim& claim, Credit credit, Time now) {
  claim.wanted_ -= credit;
  claim.peer_.wanted -= credit;
  claim.lastTurn_ = ++turns_;
  claim.granted_.fetch_add(credit, std::memory_order_relaxed);
  hold(claim, credit, now);
}

// Changes what a connection holds, and with it the peer's place in the group and the load.
void Gate::hold(Claim& claim, int64_t change, Time now) {
  Peer& peer = claim.peer_;
  const int64_t counted = std::max<int64_t>(claim.held_ + change, 0) - std::max<int64_t>(claim.held_, 0);
  claim.held_ += change;
  if (peer.held == 0 && counted > 0) {
    if (load_ == 0) {
      countedUntil_ = now;
      heard_.store(0, std::memory_order_relaxed);
    }
    peer.since = now;
    peer.fresh = true;
    peer.inGroup.goToBack(group_);
  }
  peer.held += counted;
  if (peer.inGroup.taken()) load_ += counted;
  if (peer.held == 0) peer.inGroup.leave(group_);
}

void Gate::noteTurnaround(double seconds) {
  window_.onTurnaround(seconds);
  const double usual = turnaround_.value_or(seconds);
  turnaround_ = usual + kTurnaroundGain * (std::min(seconds, kLongestSample * usual) - usual);
}

}  // namespace braid
