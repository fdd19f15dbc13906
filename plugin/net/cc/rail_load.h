#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "common/clock.h"
#include "net/cc/congestion_window.h"
#include "net/cc/peer_comparison.h"

namespace braid {

// What a rail has done for this process, for the Controller. Rates are in bytes a second.
struct RailWork {
  RailWork since(const RailWork& start) const;

  // These only grow.
  double bytes = 0;
  double busySeconds = 0;        // with anything to deliver
  double queuedSeconds = 0;      // with a slice that was seen to be queued
  double multiRouteSeconds = 0;  // with several routes busy
  double multiRouteBytes = 0;    // in that time
  uint64_t lags = 0;             // times that a route was found lagging
  uint64_t unevenLanes = 0;      // times that a lane was found to stay slow
  uint64_t rests = 0;            // that have ended

  double mostInFlight = 0;  // bytes, in this sample
  double provenRate = 0;    // it has surely sent this fast, and that is within its share
  double fullRate = 0;
  bool maySpray = false;
  bool followsPeer = false;
  bool losesPackets = false;
};

// The bytes that make a sample, beside so many in flight.
constexpr double sampleBytesFor(double inFlight) {
  return std::max<double>(Params::kSampleBytes, Params::kWindowsInSample * inFlight);
}

// What this process is sending on a local endpoint, and what the Controller has decided for it. Threads may race for
// the measurements, at the price of one wrong sample.
class RailLoad {
 public:
  explicit RailLoad(const LinkModel& model) : link(model), window(model) {}

  // Routes that have something to deliver.
  void onRouteBusy(Time now);
  void onRouteIdle(Time now);
  uint32_t busyRoutes() const { return routes_.load(std::memory_order_relaxed); }

  // The same for connections.
  void onConnectionBusy(Time now);
  void onConnectionIdle(Time now);
  uint32_t busyConnections() const { return connections_.load(std::memory_order_relaxed); }
  Time busySince() const { return busySince_.load(std::memory_order_relaxed); }
  // Other processes on the rail are taken to be as busy.
  uint32_t fanOut() const { return busyConnections() * link.sharers; }

  // The same for the connections that it has served in the Controller's current sample, or in the last. NCCL opens a
  // connection when it is about to use it, so a new one counts too.
  void onConnectionOpened() { servedBefore_.fetch_add(1, std::memory_order_relaxed); }
  // Each keeps the number of the last sample that has counted it.
  void onServed(uint64_t& countedIn);
  void onSampleEnded();
  uint32_t usualFanOut() const;

  // While it rests, slices that need no decision go unmeasured. A slice is routine if it is one of those, and nothing
  // looks amiss. Any other ends the rest and starts the count again, so all of a rail's connections measure or none
  // does.
  bool rests() const { return routineBytes_.load(std::memory_order_relaxed) >= Params::kRestAfterBytes; }
  void onRoutineDelivered(uint64_t bytes) { routineBytes_.fetch_add(bytes, std::memory_order_relaxed); }
  void endRest();

  // Evidence, from the connections.
  // A route has delivered these between `from` and now.
  void onDelivered(uint64_t bytes, Time from, Time now);
  void onQueued(Time from, Time until);
  // `inFlight` is one connection's, and the other busy ones are taken to have as much.
  void onLook(uint64_t inFlight, Time now);
  void onLag() { lags_.fetch_add(1, std::memory_order_relaxed); }
  void onUnevenLanes() { unevenLanes_.fetch_add(1, std::memory_order_relaxed); }
  void allowSpraying() { maySpray_.store(true, std::memory_order_relaxed); }
  RailWork work(Time now) const;

  // The longest RTT that any of its lanes has shown lately. They share the rail's queues, so that may be any one's
  // next.
  void onLongestRtt(Duration rtt, Time now);
  Duration longestRtt() const { return longestRtt_.load(std::memory_order_relaxed); }

  // The Controller's decisions.
  std::atomic<bool> congested{false};
  std::atomic<bool> spraying{false};
  std::atomic<bool> borrowing{true};               // for a connection whose route lags
  std::atomic<const RailLoad*> soleRail{nullptr};  // the one that should carry all that it can

  // Its connections spray together, since one that filled the NIC's queue would hide the fabric's from all. It also
  // follows a peer that sprays: ranks that hold back would lose their share to those that do not.
  void followPeer(Time now);
  bool sprays(Time now) const { return spraying.load(std::memory_order_relaxed) || followsPeer(now); }
  // The Controller has a finding or an experiment on it, which needs every slice.
  bool isUnderReview(Time now) const {
    return congested.load(std::memory_order_relaxed) || sprays(now) ||
           soleRail.load(std::memory_order_relaxed) != nullptr;
  }
  // Only a rail that sends is judged, so one that has stopped has no ground to ask that.
  bool asksPeersToSpray(const Clock& clock) const {
    return spraying.load(std::memory_order_relaxed) && hasSentLately(clock.now());
  }

  const LinkModel link;
  SendWindow window;
  PeerComparison comparison;

 private:
  Duration multiRouteFor(Time now) const;
  bool hasSentLately(Time now) const;
  bool followsPeer(Time now) const { return now < followsUntil_.load(std::memory_order_relaxed); }

  std::atomic<uint64_t> routineBytes_{0};
  std::atomic<uint64_t> rests_{0};
  std::atomic<uint32_t> routes_{0};
  std::atomic<uint32_t> connections_{0};
  std::atomic<Time> busySince_{};
  std::atomic<uint64_t> sent_{0};
  std::atomic<uint64_t> sentBeforeBusy_{0};
  std::atomic<Duration> busyTime_{};  // before that
  std::atomic<Time> multiRouteSince_{};
  std::atomic<Duration> multiRouteTime_{};  // before that
  std::atomic<uint64_t> multiRouteBytes_{0};

  std::atomic<uint64_t> sample_{1};
  std::atomic<uint32_t> served_{0};
  std::atomic<uint32_t> servedBefore_{0};

  std::atomic<Duration> queuedTime_{};
  std::atomic<Time> queuedUntil_{};
  std::atomic<uint64_t> mostInFlight_{0};
  std::atomic<double> provenRate_{0};
  std::atomic<uint64_t> lags_{0};
  std::atomic<uint64_t> unevenLanes_{0};
  std::atomic<bool> maySpray_{false};
  std::atomic<Time> followsUntil_{};
  std::atomic<Duration> longestRtt_{};
  std::atomic<Time> longestRttAt_{};
};

}  // namespace braid
