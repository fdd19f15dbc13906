#include "cli/measure/network_use.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "cli/top/sampler.h"
#include "common/clock.h"

namespace braid::measure {
namespace {

// The connections publish in turns of their own, all within a period of the process's next heartbeat.
top::Snapshot takeUpToDate() {
  const auto start = std::chrono::steady_clock::now();
  for (top::Sampler sampler({::getpid()}, "");; std::this_thread::sleep_for(telemetry::kPublishPeriod / 4)) {
    const double due = toSeconds(std::chrono::steady_clock::now() - start - 2 * telemetry::kPublishPeriod);
    top::Snapshot snapshot = sampler.take();
    const auto isBehind = [&](const top::ProcessSnapshot& process) {
      return process.state == top::ProcessState::kRunning && process.sinceHeartbeat > due;
    };
    if (std::ranges::none_of(snapshot.processes, isBehind)) return snapshot;
  }
}

}  // namespace

NetworkUse NetworkUse::ofThisProcess() {
  const top::Snapshot snapshot = takeUpToDate();
  NetworkUse use;
  for (const top::RailSnapshot& rail : snapshot.rails)
    use.rails.push_back({rail.name, rail.kind != top::RailKind::kIp, rail.traffic.sent});
  for (const top::ProcessSnapshot& process : snapshot.processes) {
    use.failovers += process.failovers;
    for (const top::PeerSnapshot& peer : process.peers) {
      for (const top::RouteSnapshot& route : peer.routes) {
        use.routesDown += route.state == top::RouteStatus::kDown && route.traffic.sent != 0 ? 1 : 0;
        use.fallbackBytes += route.tcpFallback ? route.traffic.sent : 0;
      }
    }
  }
  return use;
}

NetworkUse& NetworkUse::operator+=(const NetworkUse& other) {
  for (const RailBytes& rail : other.rails) {
    const auto known = std::ranges::find(rails, rail.name, &RailBytes::name);
    if (known == rails.end()) {
      rails.push_back(rail);
    } else {
      known->sent += rail.sent;
    }
  }
  failovers += other.failovers;
  routesDown += other.routesDown;
  fallbackBytes += other.fallbackBytes;
  return *this;
}

uint64_t NetworkUse::sent() const {
  uint64_t sum = 0;
  for (const RailBytes& rail : rails) sum += rail.sent;
  return sum;
}

}  // namespace braid::measure
