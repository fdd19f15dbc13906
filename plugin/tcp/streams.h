#pragma once

#include "tcp/express.h"
#include "tcp/lane.h"
#include "tcp/lanes.h"
#include "tcp/pulse.h"

namespace braid::tcp {

// What both ends of a TCP connection share.
template <typename Interface, typename LaneType>
class Streams : public Interface {
 public:
  ~Streams() override { Streams::halt(); }

  std::unique_ptr<Memory> registerMemory(const MemoryRange& range) final {
    auto memory = std::make_unique<Memory>(range);
    if (range.mirror) {
      memory->begin = reinterpret_cast<uintptr_t>(range.mirror->devicePages().data());
      memory->end = memory->begin + range.mirror->devicePages().size();
    }
    return memory;
  }

  bool tell(uint32_t route, Note note) final { return routes_[route].front()->tell(note); }

  Pulses examine(uint32_t route) final {
    Pulses pulses;
    for (size_t lane = 0; lane < routes_[route].size(); ++lane) {
      if (routes_[route][lane]) pulses[lane] = pulseOf(routes_[route][lane]->descriptor());
    }
    if (express_ && express_->route() == route) pulses[kSidePlace] = pulseOf(express_->socket().descriptor());
    return pulses;
  }

  void ping(uint32_t route) final { tell(route, {Note::kPing}); }

  Hangup hangup() final { return express_ ? express_->hangup() : Hangup::kNone; }

  // The express first, so that the peer takes the lanes' ends for what they are.
  void halt() final {
    nursery_->close();
    if (express_) hangUp(express_->socket().descriptor());
    forEachLane([](uint32_t /*route*/, uint32_t /*place*/, LaneType& lane) { lane.halt(); });
  }

 protected:
  using Route = std::vector<std::unique_ptr<LaneType>>;  // a place may be empty

  Streams(size_t inboxBytes, NewSockets nursery, WorkerPool& pool)
      : nursery_(std::move(nursery)), pool_(pool), inboxBytes_(inboxBytes) {}

  template <typename... Extra>
  void start(FirstStreams first, const Extra&... extra) {
    if (first.express) replaceExpress(std::move(*first.express), first.expressRoute);
    for (uint32_t route = 0; route < first.routes.size(); ++route) {
      uint32_t lane = 0;
      for (Socket& socket : first.routes[route]) startLane({route, lane++}, std::move(socket), extra...);
    }
  }

  template <typename... Extra>
  void startLane(const Place& place, Socket socket, const Extra&... extra) {
    (laneAt(place) = std::make_unique<LaneType>(std::move(socket), place, nursery_->mailbox(), extra...))->start(pool_);
    inUse_ |= bit(place.route);
  }

  std::unique_ptr<LaneType>& laneAt(const Place& place) {
    Route& route = routes_[place.route];
    if (place.lane >= route.size()) route.resize(place.lane + 1);
    return route[place.lane];
  }

  void replaceExpress(Socket socket, uint32_t route) {
    if (express_) express_->socket().abort();
    express_.emplace(std::move(socket), route, nursery_->mailbox(), inboxBytes_);
  }

  // Resets a route's streams, and returns its lanes, which no worker touches any more.
  Route abort(uint32_t route) {
    for (const auto& lane : routes_[route]) {
      if (lane) lane->abort();
    }
    if (express_ && express_->route() == route) {
      express_->socket().abort();
      express_.reset();
    }
    inUse_ &= ~bit(route);
    return std::exchange(routes_[route], {});
  }

  template <typename Visit>
  void forEachLane(Visit visit) {
    forEachBit(inUse_, [&](uint32_t route) {
      for (uint32_t lane = 0; lane < routes_[route].size(); ++lane) {
        if (routes_[route][lane]) visit(route, lane, *routes_[route][lane]);
      }
    });
  }

  bool hasOneRoute() const { return std::has_single_bit(inUse_); }

  const NewSockets nursery_;  // before the lanes, which post to its mailbox
  WorkerPool& pool_;
  std::optional<Express> express_;
  std::array<Route, kMaxRoutes> routes_;

 private:
  const size_t inboxBytes_;
  RouteMask inUse_ = 0;
};

}  // namespace braid::tcp
