#include "net/cc/rail_load.h"

#include <algorithm>
#include <utility>

namespace braid {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

}  // namespace

RailWork RailWork::since(const RailWork& start) const {
  RailWork work = *this;
  work.bytes -= start.bytes;
  work.busySeconds -= start.busySeconds;
  work.queuedSeconds -= start.queuedSeconds;
  work.multiRouteBytes -= start.multiRouteBytes;
  work.multiRouteSeconds -= start.multiRouteSeconds;
  work.lags -= start.lags;
  work.unevenLanes -= start.unevenLanes;
  work.rests -= start.rests;
  return work;
}

void RailLoad::onServed(uint64_t& countedIn) {
  if (const uint64_t sample = sample_.load(kRelaxed); std::exchange(countedIn, sample) != sample)
    served_.fetch_add(1, kRelaxed);
}

void RailLoad::endRest() {
  if (rests()) rests_.fetch_add(1, kRelaxed);
  routineBytes_.store(0, kRelaxed);
}

// Whoever sees the second route must not see the start of an earlier time with two.
void RailLoad::onRouteBusy(Time now) {
  if (busyRoutes() < 2) multiRouteSince_.store(now, kRelaxed);
  routes_.fetch_add(1, std::memory_order_release);
}

void RailLoad::onRouteIdle(Time now) {
  const Duration overlap = multiRouteFor(now);
  if (routes_.fetch_sub(1, kRelaxed) == 2) multiRouteTime_.store(multiRouteTime_.load(kRelaxed) + overlap, kRelaxed);
}

Duration RailLoad::multiRouteFor(Time now) const {
  if (routes_.load(std::memory_order_acquire) < 2) return {};
  return std::max(now - multiRouteSince_.load(kRelaxed), Duration{});
}

void RailLoad::onDelivered(uint64_t bytes, Time from, Time now) {
  sent_.fetch_add(bytes, kRelaxed);
  const Duration overlap = multiRouteFor(now);
  if (overlap == Duration{}) return;
  const double part = toSeconds(overlap) / toSeconds(std::max(overlap, now - from));
  multiRouteBytes_.fetch_add(static_cast<uint64_t>(part * static_cast<double>(bytes)), kRelaxed);
}

void RailLoad::onConnectionBusy(Time now) {
  if (connections_.fetch_add(1, kRelaxed) != 0) return;
  sentBeforeBusy_.store(sent_.load(kRelaxed), kRelaxed);
  busySince_.store(now, std::memory_order_release);
}

void RailLoad::onConnectionIdle(Time now) {
  const Time since = busySince();
  if (connections_.fetch_sub(1, kRelaxed) == 1) busyTime_.store(busyTime_.load(kRelaxed) + (now - since), kRelaxed);
}

void RailLoad::onSampleEnded() {
  servedBefore_.store(served_.exchange(0, kRelaxed), kRelaxed);
  mostInFlight_.store(0, kRelaxed);
  sample_.fetch_add(1, kRelaxed);
}

uint32_t RailLoad::usualFanOut() const {
  return std::max({served_.load(kRelaxed), servedBefore_.load(kRelaxed), busyConnections()}) * link.sharers;
}

// Several connections see the same time, which counts once.
void RailLoad::onQueued(Time from, Time until) {
  from = std::max(from, queuedUntil_.load(kRelaxed));
  if (from >= until) return;
  queuedUntil_.store(until, kRelaxed);
  queuedTime_.store(queuedTime_.load(kRelaxed) + (until - from), kRelaxed);
}

// All of these bytes were posted since the rail fell busy, so acknowledgements that come in bunches cannot flatter it.
void RailLoad::onLook(uint64_t inFlight, Time now) {
  mostInFlight_.store(std::max(mostInFlight_.load(kRelaxed), inFlight * busyConnections()), kRelaxed);
  const double seconds = toSeconds(now - busySince_.load(std::memory_order_acquire));
  const double bytes = static_cast<double>(sent_.load(kRelaxed)) - static_cast<double>(sentBeforeBusy_.load(kRelaxed));
  if (seconds > 0 && bytes > provenRate_.load(kRelaxed) * seconds) provenRate_.store(bytes / seconds, kRelaxed);
}

RailWork RailLoad::work(Time now) const {
  const Duration busy = busyTime_.load(kRelaxed) + (busyConnections() != 0 ? now - busySince() : Duration{});
  const Duration multiRouteBefore = multiRouteTime_.load(kRelaxed);
  return {.bytes = static_cast<double>(sent_.load(kRelaxed)),
          .busySeconds = toSeconds(busy),
          .queuedSeconds = toSeconds(queuedTime_.load(kRelaxed)),
          .multiRouteSeconds = toSeconds(multiRouteBefore + multiRouteFor(now)),
          .multiRouteBytes = static_cast<double>(multiRouteBytes_.load(kRelaxed)),
          .lags = lags_.load(kRelaxed),
          .unevenLanes = unevenLanes_.load(kRelaxed),
          .rests = rests_.load(kRelaxed),
          .mostInFlight = static_cast<double>(mostInFlight_.load(kRelaxed)),
          .provenRate = std::min(provenRate_.load(kRelaxed), link.fullRate),
          .fullRate = link.fullRate,
          .maySpray = maySpray_.load(kRelaxed),
          .followsPeer = followsPeer(now),
          .losesPackets = link.dropsPackets && link.loss->level() != 0};
}

void RailLoad::onLongestRtt(Duration rtt, Time now) {
  if (rtt < longestRtt() && now < longestRttAt_.load(kRelaxed) + Params::kMemoryRounds * longestRtt()) return;
  longestRtt_.store(rtt, kRelaxed);
  longestRttAt_.store(now, kRelaxed);
}

bool RailLoad::hasSentLately(Time now) const {
  return busyConnections() != 0 || now < busySince() + fromSeconds(Params::kLongestSampleSeconds);
}

void RailLoad::followPeer(Time now) { followsUntil_.store(now + Params::kFollowingLasts, kRelaxed); }

}  // namespace braid
