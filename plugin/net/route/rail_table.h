#pragma once

#include <deque>
#include <map>

#include "common/address.h"
#include "common/settings.h"
#include "net/cc/controller.h"
#include "net/cc/credit_scheduler.h"
#include "net/cc/rate_estimator.h"
#include "net/route/health.h"
#include "net/telemetry/counters_layout.h"

namespace braid {

// What the process has learnt about a local and a remote address, for all connections between them.
struct SharedRoute {
  SharedRoute(RouteName name, RailStatus& itsRail, double nominalRate, RailLoad& load, CreditScheduler* grants,
              Log& log)
      : rail(itsRail), credit(grants), rate(nominalRate, load), health(std::move(name), itsRail, log) {}

  RailStatus& rail;
  CreditScheduler* const credit;  // the rail's; null with groups off
  RateEstimator rate;
  RouteHealth health;
};

// The state that a process's connections share: of each rail, and of each route. It stays in place for the life of the
// table, which only the background thread changes.
class RailTable {
 public:
  struct LocalRail {
    const Rail& facts;
    RailStatus& status;
    LinkModel link;
  };

  RailTable(std::vector<LocalRail> rails, const Groups& groups, Log& log);

  // Returns null if no connection has had the route, or tried it.
  SharedRoute* find(size_t endpoint, const Address& remote);
  SharedRoute& findOrAdd(size_t rail, size_t endpoint, const Address& remote, const RouteName& name);

  // Passes on NCCL's forecast of how many peers will send at once. Any thread may call this.
  void expect(int peers);
  // Runs the Controller, and returns whether that has judged a sample.
  bool tick(Time now);
  // For each rail. Any thread may call this.
  std::vector<telemetry::Mitigations> mitigations() const;

 private:
  struct SendingEndpoint {
    SendingEndpoint(size_t index, const LocalRail& on) : endpoint(index), rail(on), load(on.link) {}

    size_t endpoint;
    const LocalRail& rail;
    RailLoad load;
  };

  void compareWithPeers(Time now);
  void applyDecisions();
  void recordDecisions();

  const std::vector<LocalRail> rails_;
  Log& log_;
  std::deque<CreditScheduler> credit_;  // for each rail, unless groups are off
  std::deque<SendingEndpoint> endpoints_;
  Controller controller_;
  Time compareAt_{};
  std::map<std::tuple<size_t, Address>, SharedRoute> routes_;

  mutable std::mutex mutex_;
  std::vector<telemetry::Mitigations> mitigations_;
};

}  // namespace braid
