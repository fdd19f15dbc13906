#pragma once

#include "net/peer_watch.h"
#include "net/telemetry/counters_layout.h"
#include "net/watchdog.h"

namespace braid {

// What both ends of a connection do about faults: hear of them, find them, and know when to give up. The sender then
// decides, and the receiver complains and obeys. It runs under the connection's lock, and never inside a poll.
class Warden : protected Lanes::Adopter {
 public:
  virtual ~Warden() = default;

  // Deals with the mail. `needsPeer`: the caller is waiting for something.
  void react(Time now, bool needsPeer);
  // `progressed`: a request has finished since the last tick.
  void tick(Time now, bool needsPeer, bool progressed);
  // Even if the connection is idle.
  bool needsTick() const;

  bool peerIsLeaving(Time now) { return peer_.look(now); }
  bool peerHasLeft() const { return peer_.hasLeft(); }
  void throwIfPeerLeft() const { peer_.throwIfLeft(); }
  bool isOnLastResort() const { return (book_.open() & ~book_.main()) != 0; }
  // Of the rail that the express stream is on.
  RailBytes& eagerBytes() const { return *eagerBytes_; }

  // For the counters. All routes that work are described as on standby.
  void describe(watch::ConnectionRecord& record) const;
  bool hasNoRoute() const { return isCutOff(); }

 protected:
  template <typename LanesType>
  Warden(const Established<LanesType>& link, const Surroundings& surroundings)
      : book_(link),
        peer_(book_, *link.mailbox, surroundings.faults),
        watchdog_(book_, surroundings.faults.silence),
        mailbox_(*link.mailbox),
        liaison_(*link.liaison),
        surroundings_(surroundings),
        eagerBytes_(link.eagerBytes) {}

  virtual void adoptLanes() = 0;
  // One that was admitted is in its place.
  virtual void onLane(const Place& place) = 0;
  virtual void onLetter(const Mailbox::Letter& letter) = 0;
  virtual void onRefusal(const Mailbox::Refusal& /*refusal*/) {}
  // An open route is not working.
  virtual void condemn(uint32_t route, Cause cause, const std::string& why) = 0;
  // After each batch of news, and at each tick. `inDemand`: one end or the other is waiting, or has just been served.
  virtual void mend(bool /*inDemand*/) {}
  virtual void onPeerLeft() {}

  // The open routes that this end has nothing against.
  virtual RouteMask soundRoutes() const { return book_.open(); }
  virtual bool isCutOff() const { return soundRoutes() == 0; }
  virtual bool isMending() const = 0;
  // What the peer should have acted on by now, and may not have got.
  virtual std::vector<Note> overdueNotes() const { return {}; }

  // Condemns, unless the peer has only closed, or failover is off.
  void accuse(uint32_t route, Cause cause, const std::string& why);
  void markOpen(uint32_t route);
  void markClosed(uint32_t route);
  // Tells the process's other connections, and the log.
  void record(uint32_t route, Cause cause, const std::string& why);
  // The connection has left a route for a fault.
  void noteFailover(uint32_t route, const std::string& why);
  // Of a route that the peer has found wanting.
  static const char* peersReason(Cause cause);

  RouteBook book_;
  PeerWatch peer_;
  Watchdog watchdog_;
  Mailbox& mailbox_;
  Liaison& liaison_;
  const Surroundings& surroundings_;
  Time now_{};
  uint32_t replays_ = 0;

 private:
  void onAdopted(const Place& place) final;
  void prepareMirrors();

  RailBytes* eagerBytes_;
  bool wasUsed_ = false;  // a burst of requests may begin and end between two ticks
  Time summonedUntil_{};
  RouteMask mirrored_ = 0;
  RouteMask failed_ = 0;  // left for a fault, and not open since
  std::string lastFailover_;
  Time lastFailoverAt_{};
};

}  // namespace braid
