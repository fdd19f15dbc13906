#pragma once

#include "common/backoff.h"
#include "net/route_book.h"

namespace braid {

// Decides which of a sender's closed routes to open, and when: those that have failed, those that should relieve a slow
// one, a spare ahead of need, and TCP as the last resort. It also keeps an express stream open on one of TCP's.
class RouteKeeper {
 public:
  struct Needs {
    bool inDemand = false;
    RouteMask relief = 0;
    bool suspicious = false;  // a route may be dying
    bool stranded = false;    // no open route may touch the next message
    bool usesLastResort = false;
    std::optional<Time> peerAnsweredAt;
  };

  RouteKeeper(RouteBook& book, const Established<SendLanes>& link, const Surroundings& surroundings);
  ~RouteKeeper();
  RouteKeeper(const RouteKeeper&) = delete;
  RouteKeeper& operator=(const RouteKeeper&) = delete;

  // Returns the routes that are no longer needed.
  RouteMask keep(const Needs& needs, Time now);
  // From the last resort.
  bool isReturning() const { return (book_.open() & book_.main()) != 0 && (book_.open() & book_.lastResort()) != 0; }

  void onOpened(uint32_t route, Time now);
  void onClosed(uint32_t route, Cause cause, Time now);
  void onRefusal(const Mailbox::Refusal& refusal, Time now);
  void onExpress(uint32_t route);

 private:
  RouteMask closedOf(RouteMask routes) const { return routes & ~book_.open() & ~ordered_; }
  bool isDesperate() const { return (book_.open() & book_.main()) == 0; }
  bool order(uint32_t route, bool vital, Time now);
  void keepSpare(bool vital, Time now);
  void keepExpress(Time now);
  bool givesUpOnRdma(const Needs& needs, Time now) const;
  RouteMask keepLastResort(const Needs& needs, Time now);
  void setRefugee(bool isRefugee, Time now);
  Health& refuge() const { return book_.health(std::countr_zero(book_.lastResort())); }

  RouteBook& book_;
  const Established<SendLanes>& link_;
  const Surroundings& surroundings_;

  RouteMask wanted_;
  RouteMask ordered_ = 0;
  RouteMask hopeless_ = 0;  // reported down, or failed their last probe
  RouteMask guessed_ = 0;   // given up for their silence, and not yet probed
  // This connection's own, for trouble that is not the route's as a whole.
  std::array<Backoff, kMaxRoutes> backoffs_;
  RouteMask optional_ = 0;  // of those ordered: the connection can do without them
  Backoff optionalBackoff_;
  std::array<Time, kMaxRoutes> orderedAt_{};

  std::optional<uint32_t> express_;  // the route on which it is open or ordered
  Backoff expressBackoff_;

  bool isRefugee_ = false;
  // The last resort was opened for messages that no open RDMA route may touch. Only its use shows that they go on.
  bool servesStranded_ = false;
  Time neededLastResortAt_{};
};

}  // namespace braid
