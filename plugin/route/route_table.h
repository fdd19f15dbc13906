#pragma once

#include <deque>
#include <map>
#include <tuple>

#include "common/address.h"
#include "route/health.h"
#include "route/meter.h"
#include "route/rivalry.h"

namespace braid {

// What the process has learnt about a local and a remote address, for all connections between them.
struct Route {
  struct Facts {
    std::string label;
    std::string railName;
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
  Route* find(size_t localEndpoint, const Address& remote);
  Route& add(size_t localEndpoint, const Address& remote, const Route::Facts& facts, Log& log);

  // At each tick. Tells the rails whether one of them should work alone.
  void compareRails(Log& log, Time now);

 private:
  struct Source {
    Source(size_t localEndpoint, const Route::Facts& facts)
        : endpoint(localEndpoint), name(facts.railName), nominalRate(facts.nominalRate), load(facts.share) {}

    size_t endpoint;
    std::string name;
    double nominalRate;
    RailLoad load;
  };

  std::deque<Source> rails_;
  Rivalry rivalry_;
  std::map<std::tuple<size_t, Address>, Route> routes_;
};

}  // namespace braid
