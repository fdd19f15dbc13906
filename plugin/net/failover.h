#pragma once

#include "net/dispatcher.h"
#include "net/route_keeper.h"
#include "net/warden.h"

namespace braid {

// The sender's part in failover, which decides for both ends.
//
// A lost acknowledgement looks like lost data, and a buffer is reused as soon as it is filled. So a route that fails is
// stopped here, then at the receiver, which says how many slices each lane has brought. Only the rest is sent again.
// All of that may be repeated on any route, at any time, so a second fault needs no case of its own.
class Failover final : public Warden {
 public:
  Failover(const Established<SendLanes>& link, const Surroundings& surroundings, Dispatcher& dispatcher,
           SendLanes::Observer& observer, const Sequence& nextAdvert);

 private:
  void adoptLanes() override;
  bool admits(const Place& place) override;
  void onLane(const Place& place) override;
  void onLetter(const Mailbox::Letter& letter) override;
  void onRefusal(const Mailbox::Refusal& refusal) override;
  void condemn(uint32_t route, Cause cause, const std::string& why) override;
  void mend(bool inDemand) override;
  void onPeerLeft() override;
  bool isCutOff() const override { return book_.open() == 0 || dispatcher_.isStranded(); }
  bool isMending() const override { return keeper_.isReturning(); }

  void onComplaint(const Note& note);
  void onReport(const Note& note);
  void onGoodbye(const Note& note);
  void stop(uint32_t route);
  void repeatFences();
  void resume(uint32_t route);
  void followOthers();

  const Established<SendLanes>& link_;
  Dispatcher& dispatcher_;
  SendLanes::Observer& observer_;
  const Sequence& nextAdvert_;
  RouteKeeper keeper_;

  struct Fence {
    Note note;
    uint32_t unreported = 0;  // a bit for each lane
  };
  std::array<Fence, kMaxRoutes> fences_;
  std::optional<Sequence> filledBefore_;  // from the receiver's goodbye
};

}  // namespace braid
