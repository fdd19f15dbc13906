// What a handshake yields, and what the process lends to each connection.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/log.h"
#include "common/topology/rail.h"
#include "lane/lanes.h"
#include "lane/supply.h"
#include "net/telemetry/identity.h"
#include "net/telemetry/outputs.h"
#include "route/gate.h"
#include "route/health.h"
#include "route/lane_set.h"
#include "route/meter.h"

namespace braid {

// Another rail belongs to another GPU's traffic, and a far one also crosses the root complex.
inline constexpr double kBorrowedHandicap = 1.1;
inline constexpr double kFarHandicap = 2;

// When a route carries data.
enum class Duty : uint8_t {
  kHome,
  kAlways,
  kRelief,      // while a home route lags or is down
  kFarRelief,   // while a home route lags, but then no GPU memory; or as a spare
  kSpare,       // while all those are down
  kLastResort,  // TCP, while no RDMA route will do
};

// One route of one connection.
struct RouteUse {
  RailBytes* bytes = nullptr;
  Meter* meter = nullptr;
  Health* health = nullptr;
  Gate* gate = nullptr;  // the receiver's; null with groups off
  uint32_t lanes = 1;    // 0 if it starts closed
  Duty duty = Duty::kHome;
  bool far = false;     // at either end
  bool staged = false;  // at this end, GPU memory takes it through a mirror
  // The rest is the sender's.
  bool onStandby = false;  // it stays closed until it is needed
  LaneSet::Rules laneRules;
  double handicap = 1;              // how much sooner than the home route it must finish to be chosen
  std::optional<double> fixedRate;  // replaces the meter's

  watch::Text<32> remote;  // the peer's rail
};

template <typename Test>
RouteMask routesWhere(const std::vector<RouteUse>& routes, Test test) {
  RouteMask mask = 0;
  for (uint32_t route = 0; route < routes.size(); ++route) mask |= test(routes[route]) ? bit(route) : 0;
  return mask;
}

// The lanes of one kind.
template <typename LanesType>
struct Transport {
  std::unique_ptr<LanesType> lanes;
  LaneTraits traits;
};

template <typename LanesType>
struct Established {
  const Transport<LanesType>& of(uint32_t route) const {
    return routes[route].duty == Duty::kLastResort ? lastResort : main;
  }

  template <typename Visit>
  void forEachTransport(Visit visit) const {
    visit(*main.lanes);
    if (lastResort.lanes) visit(*lastResort.lanes);
  }

  void halt() const {
    mailbox->closed = true;
    forEachTransport(std::mem_fn(&Lanes::halt));
  }

  std::string peer;
  watch::Identity peerIdentity;
  uint64_t id = 0;  // the same at both ends
  std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>();
  std::shared_ptr<Liaison> liaison;
  Transport<LanesType> main;
  Transport<LanesType> lastResort;  // may have no lanes object
  std::vector<RouteUse> routes;
  std::optional<uint32_t> expressRoute;
  RailBytes* eagerBytes = nullptr;
};

struct FaultRules {
  bool failover = true;
  Duration silence = std::chrono::milliseconds(150);
  Duration routeTimeout = std::chrono::seconds(60);
};

struct FaultCounts {
  std::atomic<uint64_t> fences{0};
  std::atomic<uint64_t> failovers{0};  // the fences that were for a fault
  std::atomic<uint64_t> replays{0};
};

struct Surroundings {
  const Clock& clock;
  Log& log;
  gpu::Staging& staging;
  FaultCounts& counts;
  FaultRules faults;
  bool maySplit = true;
  const watch::Outputs* outputs = nullptr;
};

}  // namespace braid
