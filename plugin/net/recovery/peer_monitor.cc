#include "net/recovery/peer_monitor.h"

#include "common/error.h"

namespace braid {
namespace {

using namespace std::chrono_literals;

constexpr Duration kCheckPeriod = 200ms;
constexpr Duration kProbePeriod = 500ms;
constexpr Duration kGrace = 1s;

// Time in which this process itself was stopped does not count.
constexpr Duration kLongestTick = 100ms;

}  // namespace

bool PeerMonitor::checkClosed(Time now) {
  if (leftAt_) return true;
  nextCheck_ = now + kCheckPeriod;
  const Hangup hangup = routes_.hangup();
  wantsProbe_ |= hangup == Hangup::kReset;
  const bool closed = hangup == Hangup::kClosed || (hangup == Hangup::kReset && !connection_.terms.failover);
  if (closed || liveness_ == Liveness::kGone) leftAt_ = now;
  return isLeaving();
}

void PeerMonitor::tick(Time now, bool cutOff) {
  const Duration step = std::min(now - std::exchange(tickedAt_, now), kLongestTick);
  if (now >= nextCheck_ || liveness_ == Liveness::kGone) checkClosed(now);
  left_ = leftAt_ && now >= *leftAt_ + kGrace;

  const bool answered = liveness_ == Liveness::kAlive;
  if (answered) liveness_ = Liveness::kUnknown;
  if (std::exchange(cutOff_, cutOff) != cutOff) {
    answeredAt_.reset();
    nextProbe_ = now;
  } else if (cutOff && answered && !answeredAt_) {
    answeredAt_ = now;
  }

  if (!cutOff || leftAt_ || seemsStopped(now)) return;
  routeless_ += step;
  if (routeless_ < connection_.terms.routeTimeout) return;
  throw Error(Fault::kRemote, "no route for {:.3g} s: {}. Repair one, or raise BRAID_ROUTE_TIMEOUT_MS{}",
              toSeconds(connection_.terms.routeTimeout), routes_.describeFailures(), connection_.whyNoMoreRoutes);
}

// An exit also ends the streams that are open, and a firewall may turn away only new ones.
void PeerMonitor::onProbe(Liveness liveness, Time now) {
  if (liveness == Liveness::kAlive) routes_.dropBrokenKeepalive();
  if (liveness == Liveness::kRefused) {
    const bool hasStream = routes_.hangup() == Hangup::kNone && (routes_.controlLane || keepaliveHolds(now));
    liveness = hasStream ? Liveness::kUnreachable : Liveness::kGone;
  }
  if (liveness_ != Liveness::kGone) liveness_ = liveness;
}

// So many may call on a stopped process that its kernel takes no more.
bool PeerMonitor::seemsStopped(Time now) {
  return liveness_ == Liveness::kUnreachable ? keepaliveHolds(now) : liveness_ == Liveness::kUnanswered;
}

bool PeerMonitor::keepaliveHolds(Time now) {
  if (now >= nextKeepalive_) {
    nextKeepalive_ = now + kProbePeriod;
    keepaliveHolds_ = routes_.keepaliveHolds();
  }
  return keepaliveHolds_;
}

bool PeerMonitor::takeTurnToProbe(Time now, bool reason) {
  if (leftAt_ || now < nextProbe_ || !(std::exchange(wantsProbe_, false) || reason || cutOff_)) return false;
  nextProbe_ = now + kProbePeriod;
  return true;
}

void PeerMonitor::throwIfLeft() const {
  if (!left_) return;
  const std::string failures = routes_.describeFailures();
  throw Error(Fault::kRemote, "the peer closed or exited with requests unmet; see its log for the cause{}{}",
              failures.empty() ? "" : ". The routes: ", failures);
}

}  // namespace braid
