#pragma once

#include "common/descriptor.h"
#include "net/cc/lane_balancer.h"
#include "net/route/rail_table.h"
#include "net/telemetry/recorder.h"
#include "net/transport/registry.h"
#include "net/transport/transport.h"

namespace braid {

// When a route carries data, from the highest priority down.
enum class RouteRole : uint8_t {
  kPrimary,    // always; NCCL chose its rail
  kSecondary,  // always, beside those
  kRelief,     // while a primary route lags or is down
  kFarRelief,  // while a primary route lags, but then no GPU memory; or as a spare
  kSpare,      // while all those are down
  kFallback,   // while no other route will do
};

constexpr bool isClearlyNearer(Duration rtt, Duration other) {
  return rtt != Duration{} && 2 * rtt + Params::kNearRtt < other;
}

// What the handshake has settled about one route of one connection.
struct RouteConfig {
  SharedRoute* shared = nullptr;
  RouteRole role = RouteRole::kPrimary;
  bool startsOpen = true;
  bool far = false;                // from the GPU, at either end
  telemetry::Text<32> remoteRail;  // for the counters
  // The rest is the sender's.
  bool onStandby = false;  // it stays closed until it is needed
  bool keepWarm = false;   // as a spare it opens before that, since opening it may need the very rail that fails
  LaneBalancer::Rules lanes;
  double cost = 1;                  // how much sooner than the primary route it must finish to be chosen
  std::optional<double> fixedRate;  // replaces the estimate
};

// One end of a connection, as the connection manager hands it to its comm. The first lanes wait in `events`, where all
// later ones come too. None of the calls waits, and their outcomes are events.
class Connection {
 public:
  virtual ~Connection() = default;

  // Makes one for each route, with no lanes. `posted` is null at the sender.
  virtual std::vector<std::unique_ptr<Transport>> makeTransports(const PostedBuffers* posted) = 0;
  // Only the sender opens lanes. This one replaces any with its index, which must be idle and stay so. Returns false if
  // none can be spared, but a `vital` one always can.
  virtual bool openLane(const LaneId& id, bool vital) = 0;
  // Calls at the peer's listener, to learn how it is, to wake its end, and to leave these messages. One probe runs at a
  // time.
  virtual void probePeer(std::vector<ControlMessage> messages) = 0;
  // Lets a route that is far from the GPU carry GPU memory.
  virtual void registerBounceBuffers(uint32_t route) = 0;

  std::string peer;
  telemetry::Recorder::Subject subject;
  std::vector<RouteConfig> routes;  // the first is a primary one, and fallbacks come last
  std::shared_ptr<MemoryRegistry> registry;
  Descriptor keepalive;         // the handshake's stream, unless that has become a control lane
  std::string whyNoMoreRoutes;  // for the error when all have failed; may be empty
  EventQueue events;
};

}  // namespace braid
