#pragma once

#include "net/established.h"

namespace braid {

// Which of a connection's routes are open at this end, and the notes that wait to leave on them.
class RouteBook {
 public:
  struct Entry {
    const RouteUse& use;
    Lanes& lanes;
    Generation generation = 0;
    std::string lastError;
    std::vector<Note> outbox;
    uint32_t failovers = 0;
  };

  template <typename LanesType>
  explicit RouteBook(const Established<LanesType>& link)
      : open_(routesWhere(link.routes, [](const RouteUse& use) { return use.lanes != 0; })),
        main_(routesWhere(link.routes, [](const RouteUse& use) { return use.duty != Duty::kLastResort; })),
        far_(routesWhere(link.routes, std::mem_fn(&RouteUse::far))) {
    entries_.reserve(link.routes.size());
    for (uint32_t route = 0; route < link.routes.size(); ++route) {
      entries_.push_back({link.routes[route], *link.of(route).lanes});
      if (link.of(route).traits.streams) streams_ |= bit(route);
    }
  }

  Entry& operator[](uint32_t route) { return entries_[route]; }
  const Entry& operator[](uint32_t route) const { return entries_[route]; }
  Health& health(uint32_t route) const { return *entries_[route].use.health; }
  Meter::Pace pace(uint32_t route) const { return entries_[route].use.meter->pace(); }

  // When the route last acknowledged anything, to any connection.
  Time lastHeard(uint32_t route) const { return lastHeard(route, pace(route)); }
  Time lastHeard(uint32_t route, const Meter::Pace& known) const {
    return std::max(health(route).lastHeard(), known.lastDelivery);
  }

  RouteMask all() const { return bit(entries_.size()) - 1; }
  RouteMask main() const { return main_; }
  RouteMask lastResort() const { return all() & ~main_; }
  RouteMask far() const { return far_; }
  RouteMask streams() const { return streams_; }
  bool isAllStreams() const { return streams_ == all(); }
  RouteMask open() const { return open_; }
  bool isOpen(uint32_t route) const { return has(open_, route); }

  void markOpen(uint32_t route);
  void markClosed(uint32_t route);

  // A note arrives unless its route fails. So whatever matters is told on all, and again when the open ones change.
  void tell(uint32_t route, Note note);
  void tellAll(Note note);
  void flush();
  bool hasUnsent() const { return unsent_ != 0; }

  Hangup hangup() const;

  // Each route with its last error. Empty if none has any.
  std::string describeFailures() const;

 private:
  std::vector<Entry> entries_;
  RouteMask open_;
  const RouteMask main_;
  const RouteMask far_;
  RouteMask streams_ = 0;  // those over TCP
  RouteMask unsent_ = 0;
};

}  // namespace braid
