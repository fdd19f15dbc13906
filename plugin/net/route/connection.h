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
  kCrossing,   // while a primary route is down and its own rails are idle; if far, as the last spare
  kFallback,   // while no other route will do
};

constexpr bool isClearlyNearer(Duration rtt, Duration other) {
  return rtt != Duration{} && 2 * rtt + Params::kNearRtt < other;
}

// What the handshake has settled about one route of one connection.
struct RouteConfig {
  // It gets its first lane however scarce lanes are, since NCCL or the user chose it.
  bool isEssential() const { return role == RouteRole::kPrimary || fixedRate; }

  SharedRoute* shared = nullptr;
  RouteRole role = RouteRole::kPrimary;
  Generation generation = 0;       // if not 0, the handshake has tried to open it, and an event says how that ended
  bool far = false;                // from the GPU, at either end
  telemetry::Text<32> remoteRail;  // for the counters
  bool onStandby = false;          // it stays closed until it is needed
  // The rest is the sender's.
  bool keepWarm = false;  // as a spare it opens before that, since opening it may need the very rail that fails
  LaneBalancer::Rules lanes;
  double cost = 1;                  // how much sooner than the primary route it must finish to be chosen
  std::optional<double> fixedRate;  // replaces the estimate
};

struct RecoveryTerms {
  bool failover = true;  // only if both ends have it
  Duration routeTimeout = std::chrono::minutes(1);
  // How long GPU memory waits for a near route, and how long if staging it could harm the job.
  Duration stagingDelay{};
  Duration lastResortDelay{};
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
  // This route has failed, and the peer has since answered by another. So its silence no longer speaks against an exit.
  virtual void onRouteLost(uint32_t route) = 0;
  // Runs a call that may block, on another thread.
  virtual void runBlocking(std::function<void()> call) = 0;

  std::string peer;
  telemetry::Recorder::Subject subject;
  std::vector<RouteConfig> routes;  // the first is a primary one, and fallbacks come last
  std::shared_ptr<MemoryRegistry> registry;
  Descriptor keepalive;         // the handshake's stream, unless that has become a control lane
  std::string whyNoMoreRoutes;  // for the error when all have failed; may be empty
  RecoveryTerms terms;
  // Since when it has waited for a route that may touch GPU memory. Probes tell the peer.
  std::atomic<Time> outageSince{Time::max()};
  EventQueue events;
};

}  // namespace braid
