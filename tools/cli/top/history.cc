#include "cli/top/history.h"

#include <cmath>
#include <numeric>

#include "common/clock.h"
#include "common/text.h"

namespace braid::top {
namespace {

using telemetry::ConnectionRecord;
using telemetry::Stamp;

constexpr double kLatencyHalfLife = 5;  // seconds
constexpr double kMostPastSamples = 256;

double secondsBetween(Stamp from, Stamp to) { return toSeconds(Duration(std::max<Stamp>(to - from, 0))); }

uint64_t riseOf(uint64_t before, uint64_t now) { return now > before ? now - before : 0; }

// Between two readings. What each saw was published a little earlier, or is older and was still true then.
struct Interval {
  double seconds(Stamp publishedBefore, Stamp published) const {
    constexpr Stamp kPeriod = Duration(telemetry::kPublishPeriod).count();
    return secondsBetween(std::max(publishedBefore, from - kPeriod), std::max(published, to - kPeriod));
  }

  Stamp from;
  Stamp to;
};

double ratePer(double seconds, uint64_t before, uint64_t now) {
  return seconds > 0 ? static_cast<double>(riseOf(before, now)) / seconds : 0;
}

Traffic oneWay(telemetry::Direction direction, uint64_t bytes, double rate) {
  return direction == telemetry::Direction::kSend ? Traffic{.sent = bytes, .sendRate = rate}
                                                  : Traffic{.received = bytes, .receiveRate = rate};
}

ProcessId whoIs(const telemetry::Identity& identity) {
  return {text("{:016x}", identity.process), std::string(identity.host.view()), identity.pid,
          identity.rank < 0 ? std::nullopt : std::optional(identity.rank)};
}

std::optional<Percentiles> percentilesOf(std::span<const double> counts) {
  const double total = std::accumulate(counts.begin(), counts.end(), 0.0);
  if (total <= 0) return std::nullopt;
  const auto limitAt = [&](double share) {
    size_t bucket = 0;
    for (double below = counts[0]; below < share * total && bucket + 1 < counts.size();) below += counts[++bucket];
    return static_cast<double>(telemetry::Latencies::limitOf(bucket)) / 1e9;
  };
  return Percentiles{limitAt(0.5), limitAt(0.9), limitAt(0.99)};
}

// A connection now, and as it was `seconds` earlier.
struct ConnectionDelta {
  const ConnectionRecord* before;
  const ConnectionRecord* now;
  double seconds;
};

RouteSnapshot& routeOf(PeerSnapshot& peer, const telemetry::RouteRecord& record,
                       std::span<const telemetry::RailRecord> rails) {
  const std::string rail = record.rail < rails.size() ? std::string(rails[record.rail].name.view()) : "?";
  const std::string_view remote = record.remote.view();
  for (RouteSnapshot& route : peer.routes) {
    if (route.rail == rail && route.remote == remote) return route;
  }
  return peer.routes.emplace_back(RouteSnapshot{rail, std::string(remote)});
}

void addRoutes(PeerSnapshot& peer, const ConnectionDelta& change, std::span<const telemetry::RailRecord> rails,
               size_t senders) {
  for (size_t i = 0; i < change.now->routeCount; ++i) {
    const telemetry::RouteRecord& record = change.now->routes[i];
    RouteSnapshot& route = routeOf(peer, record, rails);
    if (record.state != RouteStatus::kStandby) route.state = record.state;
    route.tcpFallback |= record.lastResort != 0;
    if (change.now->direction == telemetry::Direction::kSend)
      route.weight += record.weight / static_cast<double>(senders);
    route.capacity = std::max(route.capacity, static_cast<double>(record.rate));
    route.traffic += oneWay(change.now->direction, record.bytes,
                            ratePer(change.seconds, change.before->routes[i].bytes, record.bytes));
    route.failovers += record.failovers;
  }
}

void addWait(PeerSnapshot& peer, Wait what, double seconds) {
  const auto known = std::ranges::find(peer.waits, what, &LongestWait::what);
  LongestWait& waiting = known != peer.waits.end() ? *known : peer.waits.emplace_back(LongestWait{what});
  waiting.seconds = std::max(waiting.seconds, seconds);
}

PeerSnapshot peerOf(std::vector<ConnectionDelta> changes, std::span<const telemetry::RailRecord> rails, Stamp now) {
  // The latest word on a route stands, since an idle connection never learns of its return.
  std::ranges::stable_sort(changes, {}, [](const ConnectionDelta& change) { return change.now->publishedAt; });
  PeerSnapshot peer{whoIs(changes.front().now->peer), changes.size()};
  const size_t senders =
      std::ranges::count(changes, telemetry::Direction::kSend, [](auto c) { return c.now->direction; });
  std::pair<bool, Stamp> causeRank;  // a failure's cause, or else the latest failover's
  for (const ConnectionDelta& change : changes) {
    const ConnectionRecord& record = *change.now;
    const bool failed = record.failed != 0;
    const bool waits = !failed && record.wait != Wait::kNothing && record.waitingSince != 0;
    peer.failedConnections += failed;
    peer.left |= record.peerLeft != 0 && (failed || waits);
    peer.traffic += oneWay(record.direction, record.bytes, ratePer(change.seconds, change.before->bytes, record.bytes));
    peer.failovers += record.failovers;
    if (record.lastFailoverAt != 0) {
      peer.sinceFailover = std::min(peer.sinceFailover.value_or(HUGE_VAL), secondsBetween(record.lastFailoverAt, now));
    }
    if (const std::pair rank(failed, record.lastFailoverAt); rank >= causeRank && !record.lastCause.view().empty()) {
      causeRank = rank;
      peer.lastCause = record.lastCause.view();
    }
    if (waits) addWait(peer, record.wait, secondsBetween(record.waitingSince, now));
    addRoutes(peer, change, rails, senders);
  }
  std::ranges::sort(peer.waits, std::greater(), &LongestWait::seconds);
  return peer;
}

std::map<uint64_t, std::vector<ConnectionDelta>> changesByPeer(const std::optional<CountersCopy>& before,
                                                               const CountersCopy& now, Interval interval) {
  static constexpr ConnectionRecord kUnopened;
  std::map<std::pair<uint64_t, telemetry::Direction>, const ConnectionRecord*> known;
  if (before) {
    for (const ConnectionRecord& record : before->connections) known[{record.id, record.direction}] = &record;
  }
  std::map<uint64_t, std::vector<ConnectionDelta>> changes;
  for (const ConnectionRecord& record : now.connections) {
    ConnectionDelta change{&kUnopened, &record, 0};
    if (const auto found = known.find({record.id, record.direction}); found != known.end()) {
      change = {found->second, &record, interval.seconds(found->second->publishedAt, record.publishedAt)};
    } else if (before && record.openedAt >= interval.from) {
      change.seconds = interval.seconds(0, record.publishedAt);
    }
    changes[record.peer.process].push_back(change);
  }
  return changes;
}

void fade(std::span<double> counts, double seconds) {
  const double total = std::accumulate(counts.begin(), counts.end(), 0.0);
  const double kept = std::min(std::exp2(-seconds / kLatencyHalfLife), kMostPastSamples / std::max(total, 1.0));
  for (double& count : counts) count *= kept;
}

void addSamples(std::span<double> counts, const ConnectionDelta& change) {
  if (change.now->direction != telemetry::Direction::kSend) return;
  for (size_t i = 0; i < counts.size(); ++i) {
    counts[i] += static_cast<double>(riseOf(change.before->latencies.counts[i], change.now->latencies.counts[i]));
  }
}

RailUse useOf(const telemetry::RailRecord& before, const telemetry::RailRecord& now, double seconds) {
  RailUse use{std::string(now.name.view()),
              {now.sent, now.received, ratePer(seconds, before.sent, now.sent),
               ratePer(seconds, before.received, now.received)}};
  for (size_t kind = 0; kind < now.mitigations.size(); ++kind) {
    const telemetry::MitigationRecord& one = now.mitigations[kind];
    if (one.active == 0) continue;
    use.mitigations.push_back({std::string(telemetry::kMitigationNames[kind]), std::string(one.evidence.view()),
                               static_cast<double>(one.rateWithout), static_cast<double>(one.rateWith)});
  }
  return use;
}

}  // namespace

ProcessSnapshot RateHistory::advance(CountersCopy counters, Stamp now) {
  const Interval interval{beforeAt_, now};
  const Stamp heartbeat = std::max(counters.process.heartbeat, counters.startedAt);
  const bool beats = Duration(now - heartbeat) < telemetry::kHeartbeatLostAfter;
  ProcessSnapshot process{.who = whoIs(counters.self),
                          .localPid = counters.self.pid,
                          .braidVersion = counters.braidVersion,
                          .state = beats ? ProcessState::kRunning : ProcessState::kStuck,
                          .age = secondsBetween(counters.startedAt, now),
                          .sinceHeartbeat = secondsBetween(heartbeat, now),
                          .failovers = counters.process.failovers,
                          .replays = counters.process.replays,
                          .unlisted = counters.process.unlisted};

  for (size_t i = 0; i < counters.rails.size(); ++i) {
    const telemetry::RailRecord& rail = counters.rails[i];
    if (rail.name.view().empty()) continue;
    const bool known = before_ && i < before_->rails.size() && before_->rails[i].name.view() == rail.name.view();
    process.rails.push_back(
        known ? useOf(before_->rails[i], rail, interval.seconds(before_->process.heartbeat, heartbeat))
              : useOf(rail, rail, 0));
    process.traffic += process.rails.back().traffic;
  }

  std::map<uint64_t, Histogram> latencies;
  Histogram ofAllPeers{};
  for (const auto& [id, changes] : changesByPeer(before_, counters, interval)) {
    Histogram& histogram = latencies[id] = latencies_[id];
    fade(histogram, secondsBetween(interval.from, now));
    for (const ConnectionDelta& change : changes) addSamples(histogram, change);
    std::ranges::transform(ofAllPeers, histogram, ofAllPeers.begin(), std::plus());
    process.peers.push_back(peerOf(changes, counters.rails, now));
    process.peers.back().latency = percentilesOf(histogram);
  }
  process.latency = percentilesOf(ofAllPeers);

  latencies_ = std::move(latencies);
  before_ = std::move(counters);
  beforeAt_ = now;
  return process;
}

}  // namespace braid::top
