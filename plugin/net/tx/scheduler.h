#pragma once

#include "net/cc/params.h"
#include "net/cc/striping.h"
#include "net/tx/tx_queue.h"

namespace braid {

// Cuts a comm's messages into slices, and gives each to the TxQueue of the active route that would finish it first.
// Slices that a failed route has not delivered are cut anew, ahead of all others.
class Scheduler {
 public:
  // `tracer` may be null.
  Scheduler(RouteTable& routes, Connection& connection, bool maySplit, const Clock& clock, Stager& stager,
            telemetry::Tracer* tracer);
  ~Scheduler() { abandon(); }

  void add(Send& send);
  // Takes the acknowledgements and the grants, and empties the list.
  [[gnu::noinline]] void complete(Completions& completions);
  // After each poll. Sends what was waiting for room, for credit, for a route, or for its post list to fill.
  void advance() {
    if (--pollsUntilLook_ <= 1) look();
    if (backlogged_) resume(clock_.now());
  }
  void tick(Time now);
  // A large eager message has left by this route, past its queue.
  void onBypassed(uint32_t route) { queues_[route].watchForLoss(); }
  // As of the last tick, all active routes are measured, none is slow beside another, and none has a fixed share.
  bool routesAreAlike() const { return routesAreAlike_; }
  bool busy() const { return unfinished_ != 0; }

  // These are for the RouteManager, and follow the TxQueue's calls of the same names.
  TxQueue& queue(uint32_t route) { return queues_[route]; }
  void stop(uint32_t route);
  uint32_t reconcile(uint32_t route, uint32_t lane, uint32_t arrived);  // returns how many slices go again
  void acknowledgeFilled(Sequence before);
  void onActiveRoutesChanged();
  void abandon();

  // What it needs of the routes that are closed.
  struct Demand {
    RouteMask relief = 0;       // it has wanted these since the last tick
    bool unroutable = false;    // routes are active, but none may touch the next message
    bool usedFallback = false;  // since the Reconnector last cleared this
  };
  Demand demand;

  // These are for the counters.
  telemetry::Wait awaited() const;
  void describe(std::span<telemetry::RouteRecord> records) const;

 private:
  bool hasBacklog() const { return !uncut_.empty() || waiting_ != 0 || !replay_.empty(); }
  [[gnu::noinline]] void plan(Send& send);
  [[gnu::noinline]] void resume(Time now);
  [[gnu::noinline]] void look();
  bool cut(Slice& rest, Time now);
  [[gnu::cold, gnu::noinline]] bool giveUpWrite(const Slice& rest);
  [[gnu::noinline]] RouteMask findAlternateRoutes(Send& send);
  RouteMask byRole(const Send& send, RouteMask routes, uint32_t bytes);
  [[gnu::noinline]] RouteMask onSoleRail(const RailLoad& sole, RouteMask routes) const;
  [[gnu::noinline]] bool primaryLags(const Send& send);
  void askFor(RouteMask routes);
  std::optional<uint32_t> giveWhole(uint32_t route, Slice& rest, uint32_t bytes, Time now);
  [[gnu::noinline]] std::optional<uint32_t> giveStripes(RouteMask routes, Slice& rest, uint32_t bytes, Time now);
  void give(uint32_t route, const Slice& slice, Time now);
  RouteForecast forecast(uint32_t route, Time now) const;
  void favourPrimary(std::span<RouteForecast> forecasts, RouteMask routes) const;
  [[gnu::noinline]] void chargeFixedRate(uint32_t route, uint32_t bytes);

  RouteTable& routes_;
  EventQueue& events_;
  const uint32_t maxSliceBytes_;
  const StripingRules rules_;
  const Clock& clock_;
  Stager& stager_;
  const RailLoad& primaryRail_;
  const RouteMask farOrSpare_;  // far relief and spares
  const RouteMask reserve_;     // those, near relief and near crossings
  const RouteMask plainRoute_;  // the primary one, if it is the only regular one and its slices can go untimed

  int pollsUntilLook_ = Params::kPollsPerLook;
  Time lookedAt_{};
  uint32_t unfinished_ = 0;
  bool backlogged_ = false;  // hasBacklog(), for every poll and message to read
  bool routesAreAlike_ = false;
  RouteMask everActive_ = 0;
  RouteMask waiting_ = 0;  // the queues that have something to come back to
  std::vector<TxQueue> queues_;
  std::deque<Slice> replay_;
  std::array<double, kMaxRoutes> virtualWaits_{};  // with fixed rates: how far each route is ahead of its share
  Ring<Slice, kMaxMessages> uncut_;
};

}  // namespace braid
