// One comm's routes, and the state that each is in.
#pragma once

#include "net/route/connection.h"

namespace braid {

enum class RouteState : uint8_t {
  kStandby,     // It has no lanes, and needs none for now.
  kConnecting,  // Its first lane is being opened.
  kActive,      // It carries slices.
  kSuspect,     // The receiver has asked the sender to stop it, and takes what still comes.
  // It has new lanes, and waits for the other end: the sender for the report on the old ones, the receiver for kOpened.
  kSyncing,
  kDown,  // Its lanes are stopped, and it is to be opened again.
};

enum class RouteTrigger : uint8_t {
  kConnect,    // a first lane is asked for, or offered by the sender
  kOpen,       // that lane is here
  kReconcile,  // the other end has answered, or nothing needs that
  kSuspect,    // the receiver has found a fault
  kFail,       // the lanes are stopped or could not be had, and the route is still wanted
  kRelease,    // the same, for a route that is not
};

struct RouteTransition {
  RouteState from;
  RouteTrigger trigger;
  RouteState to;
};

inline constexpr auto kRouteTransitions = [] {
  using State = RouteState;
  using Trigger = RouteTrigger;
  return std::to_array<RouteTransition>({
      {State::kStandby, Trigger::kConnect, State::kConnecting},
      {State::kDown, Trigger::kConnect, State::kConnecting},
      {State::kConnecting, Trigger::kOpen, State::kSyncing},
      {State::kConnecting, Trigger::kFail, State::kDown},
      {State::kConnecting, Trigger::kRelease, State::kStandby},
      {State::kSyncing, Trigger::kReconcile, State::kActive},
      {State::kSyncing, Trigger::kFail, State::kDown},
      {State::kSyncing, Trigger::kRelease, State::kStandby},
      {State::kSyncing, Trigger::kSuspect, State::kSuspect},
      {State::kActive, Trigger::kSuspect, State::kSuspect},
      {State::kActive, Trigger::kFail, State::kDown},
      {State::kActive, Trigger::kRelease, State::kStandby},
      {State::kSuspect, Trigger::kFail, State::kDown},
      {State::kSuspect, Trigger::kRelease, State::kStandby},
  });
}();

class Route : public RouteConfig {
 public:
  Route(const RouteConfig& config, std::unique_ptr<Transport> itsTransport);

  RouteState state() const { return state_; }
  bool isOpen() const {
    return state_ == RouteState::kActive || state_ == RouteState::kSuspect || state_ == RouteState::kSyncing;
  }
  RouteHealth& health() const { return shared->health; }
  // When the route last acknowledged anything, to any connection.
  Time lastHeard() const { return std::max(health().lastHeard(), shared->rate.pace().lastDelivery); }

  std::unique_ptr<Transport> transport;
  std::string lastError;
  std::vector<ControlMessage> outbox;

 private:
  friend class RouteTable;
  RouteState state_;
};

class RouteTable {
 public:
  // `posted` is null at the sender.
  RouteTable(Connection& connection, const PostedBuffers* posted);
  ~RouteTable() { halt(); }

  Route& operator[](uint32_t route) { return routes_[route]; }
  const Route& operator[](uint32_t route) const { return routes_[route]; }
  uint32_t size() const { return routes_.size(); }

  // This is the only way that a route's state changes. Throws if kRouteTransitions has no such row.
  void apply(uint32_t route, RouteTrigger trigger);

  // These sets only summarise the routes' states and roles.
  RouteMask in(RouteState state) const { return byState_[static_cast<size_t>(state)]; }
  RouteMask active() const { return in(RouteState::kActive); }
  RouteMask open() const { return open_; }  // those that have lanes
  RouteMask trusted() const { return open_ & ~in(RouteState::kSuspect); }
  RouteMask withRole(RouteRole role) const { return byRole_[static_cast<size_t>(role)]; }
  RouteMask spares() const { return withRole(RouteRole::kSpare) | withRole(RouteRole::kCrossing); }
  RouteMask nearCrossings() const {
    return where(withRole(RouteRole::kCrossing), [](const Route& route) { return !route.far; });
  }
  RouteMask fallback() const { return withRole(RouteRole::kFallback); }
  RouteMask main() const { return (bit(size()) - 1) & ~fallback(); }  // all but the fallback
  template <typename Test>
  RouteMask where(RouteMask among, Test test) const {
    RouteMask found = 0;
    forEachBit(among, [&](uint32_t route) { found |= test(routes_[route]) ? bit(route) : 0; });
    return found;
  }

  // The `usual` one, unless another is clearly nearer.
  uint32_t nearest(uint32_t usual, RouteMask among) const;

  std::span<Transport* const> openTransports() const { return openTransports_; }

  // A control message arrives unless its route fails. So whatever matters is sent on all open routes, and again when
  // those change.
  void sendControl(RouteMask routes, ControlMessage message);
  // Returns true if none is left waiting.
  bool flushControl();

  Hangup hangup();
  // Returns whether the peer's kernel still acknowledges the keepalive stream, as of the previous call.
  bool keepaliveHolds() const;
  // For a peer that is known to be alive, whose reset was somebody else's.
  void dropBrokenKeepalive();
  // When this returns, nothing touches the caller's memory any more.
  void halt();
  // Lists each route with its last error, or nothing if none has any.
  std::string describeFailures() const;

  // The route on which the control lane is open, if its transports need one.
  std::optional<uint32_t> controlLane;

 private:
  EventQueue& events_;
  Descriptor keepalive_;
  std::vector<Route> routes_;
  RouteMask open_ = 0;
  std::vector<Transport*> openTransports_;
  std::array<RouteMask, static_cast<size_t>(RouteState::kDown) + 1> byState_{};
  std::array<RouteMask, static_cast<size_t>(RouteRole::kFallback) + 1> byRole_{};
};

}  // namespace braid
