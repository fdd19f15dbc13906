#pragma once

#include <algorithm>

#include "common/error.h"
#include "lane/lanes.h"
#include "lane/supply.h"
#include "verbs/registry.h"
#include "verbs/wire.h"

namespace braid::verbs {

// What the background thread needs to add lanes to a connection.
struct Growth {
  std::shared_ptr<Registry> registry;
  std::shared_ptr<Nursery<std::unique_ptr<Bundle>>> nursery;
};

// What both ends of a verbs connection share.
template <typename Interface>
class Queues : public Interface {
 public:
  void adoptLifeline(Descriptor socket) { lifeline_ = std::move(socket); }
  const Growth& growth() const { return growth_; }

  std::unique_ptr<Memory> registerMemory(const MemoryRange& range) final { return growth_.registry->add(range); }

  bool tell(uint32_t route, Note note) final { return routes_[route]->tell(Immediate::ofNote(note)); }

  Pulses examine(uint32_t route) final {
    if (auto failure = routes_[route]->silentFailure()) mailbox().postFault(route, std::move(*failure));
    return routes_[route]->examine();
  }

  void ping(uint32_t route) final { routes_[route]->ping(); }

  Hangup hangup() final { return hangupOf(lifeline_); }
  bool tugLifeline() final { return tug(lifeline_); }

  void halt() final {
    hangUp(lifeline_);
    growth_.nursery->close();
    sources_.clear();
    for (const auto& route : routes_) route->halt();
  }

 protected:
  Queues(Bundles routes, std::shared_ptr<Mailbox> mailbox)
      : growth_{std::make_shared<Registry>(routes),
                std::make_shared<Nursery<std::unique_ptr<Bundle>>>(std::move(mailbox))},
        routes_(std::move(routes)),
        ring_(*routes_.front()->spec().ring) {
    survey();
  }

  // Hands each new success of these routes to `handle`, with its route and lane.
  template <typename Handler>
  void pollRoutes(RouteMask routes, Handler handle) {
    for (const Source& source : sources_) {
      if ((source.routes & routes) != 0) source.queue->poll();
    }
    if (rung_.load(std::memory_order_relaxed) != 0) answerBell(handle);
  }

  // Puts new lanes in their places. `handle` gets what the lanes that they replace had received.
  template <typename Handler>
  void adoptNewLanes(Lanes::Adopter& adopter, Handler handle) {
    for (auto& [place, bundle] : growth_.nursery->empty()) {
      if (!adopter.admits(place)) continue;
      stopLane(place.route, place.lane, handle);
      routes_[place.route]->adopt(place.lane, *bundle);
      survey();
      adopter.onAdopted(place);
    }
  }

  template <typename Handler>
  void closeRoute(uint32_t route, Handler handle) {
    for (uint32_t lane = 0; lane < routes_[route]->laneCount(); ++lane) stopLane(route, lane, handle);
    routes_[route]->discard();
    survey();
  }

  bool queuesHaveRoom(uint32_t route) const {
    for (const Source& source : sources_) {
      if (!source.queue->hasRoom() && has(source.routes, route)) return false;
    }
    return true;
  }

 private:
  // A completion queue, and the routes that have lanes on it.
  struct Source {
    CompletionQueue* queue = nullptr;
    RouteMask routes = 0;
  };

  Mailbox& mailbox() const { return growth_.nursery->mailbox(); }

  template <typename Handler>
  [[gnu::noinline, gnu::flatten]] void answerBell(Handler handle) {
    forEachBit(rung_.exchange(0, std::memory_order_acquire), [&](uint32_t route) {
      routes_[route]->take([&](uint32_t lane, const ibv_wc& completion) {
        if (completion.status != IBV_WC_SUCCESS) return onFailure(route, completion);
        if (!takeNote(route, completion)) handle(route, lane, completion);
      });
    });
  }

  bool takeNote(uint32_t route, const ibv_wc& completion) {
    if (completion.opcode != IBV_WC_RECV_RDMA_WITH_IMM) return false;
    const Immediate immediate = Immediate::decode(completion.imm_data);
    if (immediate.isNote()) mailbox().post(immediate.note(), route);
    return immediate.isNote();
  }

  [[gnu::cold, gnu::noinline]] void onFailure(uint32_t route, const ibv_wc& completion) {
    const Bundle& bundle = *routes_[route];
    if (isMistake(completion.status))
      throw Error(Fault::kRemote, "route {} failed: {}", bundle.spec().label, bundle.describe(completion));
    mailbox().postFault(route, bundle.describe(completion));
  }

  template <typename Handler>
  void stopLane(uint32_t route, uint32_t lane, Handler handle) {
    routes_[route]->stop(lane, [&](const ibv_wc& completion) {
      if (!takeNote(route, completion)) handle(route, lane, completion);
    });
  }

  void survey() {
    sources_.clear();
    for (uint32_t route = 0; route < routes_.size(); ++route) {
      routes_[route]->forEachLane([&](uint32_t /*place*/, Lane& lane) {
        lane.attach({&rung_, bit(route), &mailbox()});
        const auto known = std::find_if(sources_.begin(), sources_.end(),
                                        [&](const Source& source) { return source.queue == &lane.completions(); });
        (known != sources_.end() ? *known : sources_.emplace_back(Source{&lane.completions()})).routes |= bit(route);
      });
    }
  }

  // These come before the lanes, which ring to their end.
  std::atomic<RouteMask> rung_{0};
  std::vector<Source> sources_;
  const Growth growth_;

 protected:
  const Bundles routes_;
  AdvertRing& ring_;
  Descriptor lifeline_;
};

}  // namespace braid::verbs
