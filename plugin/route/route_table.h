#pragma once

#include <map>
#include <tuple>

#include "base/address.h"
#include "route/meter.h"

namespace braid {

// What the process has learnt about a local and a remote address, for all connections between them.
struct Route {
  Route(double nominalRate, RailLoad& rail) : meter(nominalRate, rail) {}

  void shun(Time now) { shunnedUntil = now + std::chrono::minutes(10); }

  Meter meter;
  Time shunnedUntil{};  // after a failed probe, so that not every connection waits for it
};

// For the background thread. Routes stay where they are for the life of the table.
class RouteTable {
 public:
  Route& between(size_t localEndpoint, const Address& remote, double nominalRate, const Window::Rail& share) {
    RailLoad& load = loads_.try_emplace(localEndpoint, share).first->second;
    return routes_.try_emplace({localEndpoint, remote}, nominalRate, load).first->second;
  }

 private:
  std::map<size_t, RailLoad> loads_;
  std::map<std::tuple<size_t, Address>, Route> routes_;
};

}  // namespace braid
