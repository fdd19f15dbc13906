#pragma once

#include <map>
#include <tuple>

#include "base/address.h"
#include "route/health.h"
#include "route/meter.h"

namespace braid {

// What the process has learnt about a local and a remote address, for all connections between them.
struct Route {
  struct Facts {
    std::string label;
    double nominalRate = 0;
    Window::Rail share;
    const RailState* rail = nullptr;
  };

  Route(const Facts& facts, RailLoad& load, Log& log)
      : meter(facts.nominalRate, load), health(facts.label, *facts.rail, log) {}

  Meter meter;
  Health health;
};

// For the background thread. Routes stay where they are for the life of the table.
class RouteTable {
 public:
  Route* find(size_t localEndpoint, const Address& remote) {
    const auto found = routes_.find({localEndpoint, remote});
    return found == routes_.end() ? nullptr : &found->second;
  }

  Route& add(size_t localEndpoint, const Address& remote, const Route::Facts& facts, Log& log) {
    RailLoad& load = loads_.try_emplace(localEndpoint, facts.share).first->second;
    return routes_.try_emplace({localEndpoint, remote}, facts, load, log).first->second;
  }

 private:
  std::map<size_t, RailLoad> loads_;
  std::map<std::tuple<size_t, Address>, Route> routes_;
};

}  // namespace braid
