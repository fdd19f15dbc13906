#pragma once

#include <algorithm>

#include "base/descriptor.h"
#include "base/error.h"
#include "lane/lanes.h"
#include "lane/lifeline.h"
#include "lane/supply.h"
#include "verbs/registry.h"

namespace braid::verbs {

// What the background thread needs to add lanes to a connection.
struct Growth {
  std::shared_ptr<Registry> registry;
  std::shared_ptr<Nursery<std::unique_ptr<Bundle>>> nursery = std::make_shared<Nursery<std::unique_ptr<Bundle>>>();
};

// What both ends of a verbs connection share.
template <typename Interface>
class Queues : public Interface {
 public:
  void adoptLifeline(Descriptor socket) { lifeline_ = std::move(socket); }
  const Growth& growth() const { return growth_; }

  std::unique_ptr<Memory> registerMemory(const MemoryRange& range) final { return growth_.registry->add(range); }

  // A failed NIC or completion queue completes nothing more.
  bool peerLeft() final {
    for (const auto& route : routes_) {
      if (route->broken()) throw Error(Fault::kSystem, "{} has failed; see the kernel's log", route->nic().name());
    }
    return hasHungUp(lifeline_);
  }

  void halt() final {
    growth_.nursery->close();
    sources_.clear();
    for (const auto& route : routes_) route->halt();
    hangUp(lifeline_);
  }

 protected:
  explicit Queues(Bundles routes) : routes_(std::move(routes)), growth_{std::make_shared<Registry>(routes_)} {
    survey();
  }

  // Hands each new completion of these routes to `handle`, with its route and lane.
  template <typename Handler>
  void pollRoutes(RouteMask routes, Handler handle) {
    for (const Source& source : sources_) {
      if ((source.routes & routes) != 0) source.queue->poll();
    }
    if (rung_.load(std::memory_order_relaxed) == 0) return;
    forEachRoute(rung_.exchange(0, std::memory_order_acquire), [&](uint32_t route) {
      routes_[route]->take([&](uint32_t lane, const ibv_wc& completion) { handle(route, lane, completion); });
    });
  }

  // Puts new lanes in their places. `leftover` gets what the lanes that they replace had received.
  template <typename Handler, typename Then>
  void adoptNewLanes(Handler leftover, Then then) {
    growth_.nursery->empty([&](auto& entry) {
      Bundle& route = *routes_[entry.route];
      route.vacate(entry.lane, [&](const ibv_wc& completion) { leftover(entry.route, entry.lane, completion); });
      if (entry.made) route.adopt(entry.lane, **entry.made);
      survey();
      then(entry.route, entry.lane, entry.made.has_value());
    });
  }

  bool queuesHaveRoom(uint32_t route) const {
    return std::all_of(sources_.begin(), sources_.end(), [&](const Source& source) {
      return (source.routes >> route & 1) == 0 || source.queue->hasRoom();
    });
  }

 private:
  // A completion queue, and the routes that have lanes on it.
  struct Source {
    CompletionQueue* queue = nullptr;
    RouteMask routes = 0;
  };

  void survey() {
    sources_.clear();
    for (uint32_t route = 0; route < routes_.size(); ++route) {
      routes_[route]->forEachLane([&](uint32_t /*place*/, Lane& lane) {
        lane.attach({&rung_, 1U << route});
        const auto known = std::find_if(sources_.begin(), sources_.end(),
                                        [&](const Source& source) { return source.queue == &lane.completions(); });
        (known != sources_.end() ? *known : sources_.emplace_back(Source{&lane.completions()})).routes |= 1U << route;
      });
    }
  }

  std::atomic<RouteMask> rung_{0};  // before the lanes, which ring it to their end
  std::vector<Source> sources_;

 protected:
  const Bundles routes_;
  const Growth growth_;
  Descriptor lifeline_;
};

}  // namespace braid::verbs
