#include "net/route/route.h"

#include <algorithm>
#include <stdexcept>

#include "net/transport/keepalive.h"

namespace braid {

Route::Route(const RouteConfig& config, std::unique_ptr<Transport> itsTransport)
    : RouteConfig(config),
      transport(std::move(itsTransport)),
      state_(generation != 0 ? RouteState::kConnecting
             : onStandby     ? RouteState::kStandby
                             : RouteState::kDown) {}

RouteTable::RouteTable(Connection& connection, const PostedBuffers* posted)
    : events_(connection.events), keepalive_(std::move(connection.keepalive)) {
  for (auto& transport : connection.makeTransports(posted)) {
    const RouteMask mask = bit(size());
    const Route& route = routes_.emplace_back(connection.routes[size()], std::move(transport));
    byState_[static_cast<size_t>(route.state_)] |= mask;
    byRole_[static_cast<size_t>(route.role)] |= mask;
  }
}

void RouteTable::apply(uint32_t index, RouteTrigger trigger) {
  Route& route = routes_[index];
  const auto* const row = std::ranges::find_if(kRouteTransitions, [&](const RouteTransition& transition) {
    return transition.from == route.state_ && transition.trigger == trigger;
  });
  if (row == kRouteTransitions.end()) throw std::logic_error("a route's state has no such transition");
  byState_[static_cast<size_t>(row->from)] &= ~bit(index);
  byState_[static_cast<size_t>(row->to)] |= bit(index);
  route.state_ = row->to;
  open_ = route.isOpen() ? open_ | bit(index) : open_ & ~bit(index);
  openTransports_.clear();
  forEachBit(open_, [&](uint32_t open) { openTransports_.push_back(routes_[open].transport.get()); });
  if (route.isOpen()) return;
  route.outbox.clear();
  if (controlLane == index) controlLane.reset();
}

uint32_t RouteTable::nearest(uint32_t usual, RouteMask among) const {
  uint32_t nearest = usual;
  forEachBit(among, [&](uint32_t route) {
    if (isClearlyNearer(routes_[route].shared->rate.latency(), routes_[nearest].shared->rate.latency()))
      nearest = route;
  });
  return nearest;
}

void RouteTable::sendControl(RouteMask routes, ControlMessage message) {
  forEachBit(routes & open_, [&](uint32_t route) { routes_[route].outbox.push_back(message); });
}

bool RouteTable::flushControl() {
  bool flushed = true;
  for (Route& route : routes_) {
    auto sent = route.outbox.begin();
    while (sent != route.outbox.end() && route.transport->sendControl(*sent)) ++sent;
    route.outbox.erase(route.outbox.begin(), sent);
    flushed &= route.outbox.empty();
  }
  return flushed;
}

Hangup RouteTable::hangup() {
  return std::max(hangupOf(keepalive_), controlLane ? routes_[*controlLane].transport->hangup() : Hangup::kNone);
}

bool RouteTable::keepaliveHolds() const { return sendKeepalive(keepalive_); }

void RouteTable::dropBrokenKeepalive() {
  if (hangupOf(keepalive_) == Hangup::kReset) keepalive_ = {};
}

void RouteTable::halt() {
  hangUp(keepalive_);
  events_.close();
  for (const Route& route : routes_) route.transport->halt();
}

std::string RouteTable::describeFailures() const {
  std::string list;
  bool any = false;
  for (const Route& route : routes_) {
    std::string why = route.lastError;
    if (why.empty() && route.health().isDown()) why = route.health().lastError();
    any |= !why.empty();
    if (why.empty()) why = route.isOpen() ? "open" : "not opened";
    appendItem(list, text("{}: {}", route.health().label(), why), "; ");
  }
  return any ? list : "";
}

}  // namespace braid
