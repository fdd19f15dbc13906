#include "net/cc/credit_scheduler.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace braid {
namespace {

constexpr Credit kLargestQuantum = creditFor(Params::kChunkBytes);
constexpr Credit kSmallestQuantum = creditFor(Params::kQuantumBytes);

// A sender that tires of waiting sends, and asks again for its next slices, so this is far above kMaxCredit.
constexpr Credit kMostUnanswered = Credit{1} << 31;

}  // namespace

CreditScheduler::Account::Account(CreditScheduler& scheduler, uint64_t peer)
    : scheduler_(scheduler), peer_(scheduler.join(*this, peer)) {}

CreditScheduler::SendingPeer& CreditScheduler::join(Account& account, uint64_t id) {
  const std::lock_guard lock(mutex_);
  SendingPeer& peer = peers_.try_emplace(id, id).first->second;
  peer.accounts.push_back(&account);
  return peer;
}

CreditScheduler::Account::~Account() {
  forgetCredit();
  const std::lock_guard lock(scheduler_.mutex_);
  if (buffers_ != 0) release(buffers_, pregranted_);
  peer_.accounts.remove(this);
  if (scheduler_.lastServed_ == &peer_) scheduler_.lastServed_ = nullptr;
  if (peer_.accounts.empty()) scheduler_.peers_.erase(uint64_t{peer_.id});
}

void CreditScheduler::Account::forgetCredit() {
  const std::lock_guard lock(scheduler_.mutex_);
  scheduler_.hold(*this, -held_, peer_.since);
  peer_.wanted -= std::exchange(wanted_, 0);
  granted_.store(0, std::memory_order_relaxed);
  unanswered_ = 0;
  scheduler_.requeue(peer_);
  scheduler_.nextOverdue_ = Time::min();  // so that the next to look finds the room
}

CreditTerms CreditScheduler::Account::open(uint32_t capacity) {
  const std::lock_guard lock(scheduler_.mutex_);
  if (buffers_++ == 0) ++scheduler_.accountsExpected_;
  if (peer_.buffers++ == 0) ++scheduler_.peersExpected_;
  const Credit credit = creditFor(capacity);
  if (!scheduler_.mayPregrant(peer_, credit)) return scheduler_.termsForAsking();
  pregranted_ += credit;
  scheduler_.pregranted_ += credit;
  return {CreditTerms::kPregranted};
}

bool CreditScheduler::mayPregrant(const SendingPeer& peer, Credit credit) const {
  // A fixed width or a loss says that even a few are too many. The first of many peers also seem few, for a moment.
  const int few = fixedWidth_ || window_.link.dropsPackets ? 1 : Params::kNeighbours;
  const bool provesAlone = peersExpected_ == 1 && lastServed_ == &peer;
  if (provesAlone || std::max<int>(peersExpected_, forecast_.load(std::memory_order_relaxed)) <= few) return true;
  return !fixedWidth_ && (window_.unlimited() || (waiting_.empty() && pregranted_ + credit <= room()));
}

CreditTerms CreditScheduler::termsForAsking() const {
  if (fixedWidth_) return {CreditTerms::kAlwaysAsk};
  const uint64_t fanIn = uint64_t{accountsExpected_} * window_.link.sharers;
  return {CreditTerms::kByFanIn, static_cast<uint16_t>(std::clamp<uint64_t>(fanIn, 2, CreditTerms::kMostFanIn))};
}

void CreditScheduler::Account::close(uint32_t capacity, bool pregranted) {
  const std::lock_guard lock(scheduler_.mutex_);
  scheduler_.lastServed_ = &peer_;
  release(1, pregranted ? creditFor(capacity) : 0);
}

void CreditScheduler::Account::release(uint32_t buffers, uint64_t pregranted) {
  if ((buffers_ -= buffers) == 0) --scheduler_.accountsExpected_;
  if ((peer_.buffers -= buffers) == 0) --scheduler_.peersExpected_;
  pregranted_ -= pregranted;
  scheduler_.pregranted_ -= pregranted;
}

bool CreditScheduler::Account::ask(Credit credit, Time now) {
  if (credit > kMostUnanswered - unanswered_) return false;
  unanswered_ += credit;
  const std::lock_guard lock(scheduler_.mutex_);
  wanted_ += credit;
  peer_.wanted += credit;
  scheduler_.requeue(peer_);
  scheduler_.admit(now);
  return true;
}

void CreditScheduler::Account::spend(Credit credit, Time now) {
  const std::lock_guard lock(scheduler_.mutex_);
  const double busy = scheduler_.load_ != 0 ? std::max(0.0, toSeconds(now - scheduler_.countedUntil_)) : 0;
  scheduler_.countedUntil_ = std::max(scheduler_.countedUntil_, now);
  const uint64_t bytes =
      uint64_t{credit} * kCreditBytes + scheduler_.unscheduled_.exchange(0, std::memory_order_relaxed);
  if (scheduler_.load_ != 0) scheduler_.window_.onArrival(bytes, busy);
  // A slice that did not wait for its grant says nothing of the way there and back.
  const bool waited = held_ >= credit && granted_.load(std::memory_order_relaxed) == 0 && now > peer_.since;
  if (std::exchange(peer_.fresh, false) && waited) scheduler_.onRtt(toSeconds(now - peer_.since));

  scheduler_.hold(*this, -int64_t{credit}, now);
  if (peer_.inGroup.taken()) {
    peer_.since = now;
    peer_.inGroup.goToBack(scheduler_.group_);
  }
  scheduler_.requeue(peer_);
  scheduler_.admit(now);
}

Credit CreditScheduler::Account::takeGrants(Time now) {
  if (now >= scheduler_.nextOverdue_.load(std::memory_order_relaxed)) {
    const std::lock_guard lock(scheduler_.mutex_);
    scheduler_.admit(now);
  }
  if (granted_.load(std::memory_order_relaxed) == 0) return 0;
  const Credit credit = granted_.exchange(0, std::memory_order_relaxed);
  unanswered_ -= credit;
  return credit;
}

Credit CreditScheduler::Account::grantAll(Time now) {
  {
    const std::lock_guard lock(scheduler_.mutex_);
    scheduler_.grant(*this, wanted_, now);
    scheduler_.requeue(peer_);
  }
  return takeGrants(now);
}

uint64_t CreditScheduler::room() const {
  const uint64_t window = fixedWidth_ ? uint64_t{kLargestQuantum} * *fixedWidth_ : window_.bytes() / kCreditBytes;
  return window - std::min(window, load_);
}

// A whole chunk of NCCL's where the window allows, since each grant is a message and may split a slice.
Credit CreditScheduler::quantum() const {
  if (fixedWidth_) return kLargestQuantum;
  const uint64_t part =
      std::bit_floor(window_.bytes() / kCreditBytes / Params::kSlicesInWindow / Params::kSlicesInWindow);
  return std::clamp<uint64_t>(part, kSmallestQuantum, kLargestQuantum);
}

// An overdue peer stays out until it has spent what it holds.
void CreditScheduler::requeue(SendingPeer& peer) {
  if (peer.wanted == 0 || (peer.held != 0 && !peer.inGroup.taken())) return peer.inWaiting.leave(waiting_);
  if (!peer.inWaiting.taken()) peer.inWaiting.goToBack(waiting_);
}

void CreditScheduler::admit(Time now) {
  dropOverdue(now);
  while (!waiting_.empty()) {
    SendingPeer& peer = *waiting_.front();
    // Of a peer's connections, the one that has waited longest: NCCL is done when the last of its channels is.
    Account* account = nullptr;
    for (Account* other : peer.accounts) {
      if (other->wanted_ != 0 && (account == nullptr || other->lastTurn_ < account->lastTurn_)) account = other;
    }
    const Credit credit = std::min(account->wanted_, quantum());
    const bool groupIsFull =
        fixedWidth_ && !peer.inGroup.taken() && std::cmp_greater_equal(group_.size(), *fixedWidth_);
    if (groupIsFull || (load_ != 0 && credit > room())) break;
    grant(*account, credit, now);
    peer.inWaiting.leave(waiting_);
    requeue(peer);
  }
  nextOverdue_.store(group_.empty() ? Time::max() : group_.front()->since + lease(), std::memory_order_relaxed);
}

// A peer is overdue after a few usual round trips without progress.
Duration CreditScheduler::lease() const { return fromSeconds(Params::kPatience * rtt_.value_or(Params::kFirstRtt)); }

void CreditScheduler::dropOverdue(Time now) {
  while (!group_.empty() && now >= group_.front()->since + lease()) {
    SendingPeer& peer = *group_.front();
    load_ -= peer.held;
    peer.inGroup.leave(group_);
    requeue(peer);
  }
}

void CreditScheduler::grant(Account& account, Credit credit, Time now) {
  account.wanted_ -= credit;
  account.peer_.wanted -= credit;
  account.lastTurn_ = ++turns_;
  account.granted_.fetch_add(credit, std::memory_order_relaxed);
  hold(account, credit, now);
}

// Changes what a connection holds, and with it the peer's place in the group and the load.
void CreditScheduler::hold(Account& account, int64_t change, Time now) {
  SendingPeer& peer = account.peer_;
  const int64_t counted = std::max<int64_t>(account.held_ + change, 0) - std::max<int64_t>(account.held_, 0);
  account.held_ += change;
  if (peer.held == 0 && counted > 0) {
    if (load_ == 0) {
      countedUntil_ = now;
      unscheduled_.store(0, std::memory_order_relaxed);
    }
    peer.since = now;
    peer.fresh = true;
    peer.inGroup.goToBack(group_);
  }
  peer.held += counted;
  if (peer.inGroup.taken()) load_ += counted;
  if (peer.held == 0) peer.inGroup.leave(group_);
}

// A peer that was stopped says nothing of the others, so its round trip is capped.
void CreditScheduler::onRtt(double seconds) {
  window_.onRtt(seconds);
  const double usual = rtt_.value_or(seconds);
  rtt_ = usual + Params::kRttGain * (std::min(seconds, Params::kMemoryRounds * usual) - usual);
}

}  // namespace braid
