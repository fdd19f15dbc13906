#include "net/peer_watch.h"

#include "common/error.h"

namespace braid {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLookPeriod = 200ms;
constexpr Duration kKnockPeriod = 500ms;
constexpr Duration kGrace = 1s;

// Time in which this process itself was stopped does not count.
constexpr Duration kLongestTick = 100ms;

}  // namespace

bool PeerWatch::look(Time now) {
  if (leftAt_) return true;
  nextLook_ = now + kLookPeriod;
  const Hangup hangup = book_.hangup();
  doubts_ |= hangup == Hangup::kReset;
  const bool closed = hangup == Hangup::kClosed || (hangup == Hangup::kReset && !rules_.failover);
  if (closed || mailbox_.contact == Contact::kGone) leftAt_ = now;
  return isLeaving();
}

void PeerWatch::tick(Time now, bool cutOff) {
  const Duration step = std::min(now - std::exchange(tickedAt_, now), kLongestTick);
  if (now >= nextLook_ || mailbox_.contact == Contact::kGone) look(now);
  left_ = leftAt_ && now >= *leftAt_ + kGrace;

  Contact contact = Contact::kAnswered;
  const bool answered = mailbox_.contact.compare_exchange_strong(contact, Contact::kNone);
  if (std::exchange(cutOff_, cutOff) != cutOff) {
    answeredAt_.reset();
    nextKnock_ = now;
  } else if (cutOff && answered && !answeredAt_) {
    answeredAt_ = now;
  }

  if (!cutOff || leftAt_ || seemsStopped(contact, now)) return;
  routeless_ += step;
  if (routeless_ < rules_.routeTimeout) return;
  throw Error(Fault::kRemote, "no route for {:g} s: {}. Repair one, or raise BRAID_ROUTE_TIMEOUT_MS{}",
              toSeconds(rules_.routeTimeout), book_.describeFailures(),
              book_.streams() == 0 ? "; BRAID_TRANSPORT=verbs forbids TCP" : "");
}

// So many may call on a stopped process that its kernel takes no more.
bool PeerWatch::seemsStopped(Contact contact, Time now) {
  if (contact != Contact::kUnreachable) return contact == Contact::kUnanswered;
  if (now >= nextTug_) {
    nextTug_ = now + kKnockPeriod;
    lifelineHolds_ = book_[0].lanes.tugLifeline();
  }
  return lifelineHolds_;
}

bool PeerWatch::takeTurnToKnock(Time now, bool reason) {
  if (leftAt_ || now < nextKnock_ || !(std::exchange(doubts_, false) || reason || cutOff_)) return false;
  nextKnock_ = now + kKnockPeriod;
  return true;
}

void PeerWatch::throwIfLeft() const {
  if (!left_) return;
  const std::string failures = book_.describeFailures();
  throw Error(Fault::kRemote, "the peer closed or exited with requests unmet; see its log for the cause{}{}",
              failures.empty() ? "" : ". The routes: ", failures);
}

}  // namespace braid
