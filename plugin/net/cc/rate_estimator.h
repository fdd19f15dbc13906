#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "common/brief_lock.h"
#include "common/clock.h"
#include "net/cc/rail_load.h"
#include "net/cc/striping.h"

namespace braid {

// What a route delivers: bytes acknowledged over the time that it had any to deliver. All connections on the route
// share it. The time includes the round trip, so an under-used route looks slow but shows a short wait, and gets more.
class RateEstimator {
 public:
  RateEstimator(double nominalRate, RailLoad& rail) : nominalRate_(nominalRate), rail_(rail), rate_(nominalRate) {}

  RailLoad& rail() const { return rail_; }

  // Returns the seconds that they wait, as in a forecast.
  double queue(uint64_t bytes, Time now);
  // The last of these bytes were posted at `postedAt`.
  void deliver(uint64_t bytes, Time postedAt, Time now);
  void withdraw(uint64_t bytes, Time now);

  // A poll that began at `seenAt` has found a slice still out. Beyond the quickest round trip, that is time in a queue,
  // and this returns its seconds.
  double onStillOut(Time postedAt, Time seenAt);

  // The round trip of a small packet, where the transport can tell that.
  void onLatency(Duration rtt);
  // The least of those, or 0. The rate counts a route's distance too, but only after slices have paid for it.
  Duration latency() const;

  // These bytes came the other way.
  void onReverseBytes(uint64_t bytes);

  // The route is full if it holds more than it has lately shown that it can deliver.
  RouteForecast forecast(Time now) const;
  // Whether it delivers far less than its even share of the rail's nominal speed, in the time that it has a queue.
  // Once it does, all its busy time counts, since spraying and borrowing keep its queue short.
  bool lags() const { return lagging_.load(std::memory_order_relaxed); }

  // For judging a silence. Unlike a forecast, it does not take that silence for evidence.
  struct Pace {
    Time lastDelivery{};
    Duration queue{};  // what it holds, at its past rate
  };
  Pace pace() const;

  // What it has delivered lately, whatever it holds now.
  double rate() const {
    const std::lock_guard lock(mutex_);
    return rate_;
  }
  // The same if it rests on recent deliveries, and on more than a burst. Otherwise 0.
  double freshRate(Time now) const;
  double nominalRate() const { return nominalRate_; }

 private:
  void watchForFall(double bytes, double seconds);
  void remove(uint64_t bytes, Time now);
  double share() const;
  void judgeLag(double delivered);
  double waitAt(Time now) const;
  double countedBytes() const;
  void updateRate() { rate_ = recentSeconds_ > 0 ? countedBytes() / recentSeconds_ : nominalRate_; }
  Duration timeFor(uint64_t bytes) const { return fromSeconds(static_cast<double>(bytes) / rate_); }

  const double nominalRate_;
  RailLoad& rail_;
  mutable BriefLock mutex_;
  double rate_;
  uint64_t backlog_ = 0;
  Time busySince_{};  // the last delivery, or the end of the idle time after it
  Time lastDelivery_{};
  Time freeAt_{};
  double recentBytes_ = 0;
  double recentReverse_ = 0;
  double recentSeconds_ = 0;
  double freshSeconds_ = 0;  // that it has been busy since its last long pause
  double recentDue_ = 0;     // the bytes that an even share would have come to, in the time with a queue
  Time queuedUntil_{};
  std::atomic<bool> lagging_{false};
  // Slices alone cannot show a long path, since their acknowledgements may all have waited behind the peer's data.
  Duration leastRtt_ = Params::kNearRtt;
  bool knowsLatency_ = false;

  // The delivery of one queue.
  struct {
    double length = 0;
    double bytes = 0;
    double seconds = 0;
    double rateBefore = 0;
  } round_;
};

}  // namespace braid
