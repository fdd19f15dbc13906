#pragma once

#include "net/warden.h"

namespace braid {

// The receiver's part in failover. It stops a route's lanes when the sender says so, and then tells it how many slices
// each has brought. It takes no route out of use by itself: it only complains.
class Fences final : public Warden {
 public:
  class Client : public ReceiveLanes::Observer {
   public:
    // Before its first lane can bring anything.
    virtual void onOpening(uint32_t route) = 0;
    virtual void onFenced(uint32_t route) = 0;
    // Adverts may need to go again, or another way.
    virtual void onLanesChanged() = 0;

   protected:
    ~Client() = default;
  };

  Fences(const Established<ReceiveLanes>& link, const Surroundings& surroundings, Client& client)
      : Warden(link, surroundings), link_(link), client_(client) {}

  void onSlice(uint32_t route, uint32_t lane) {
    ++received_[route][lane];
    hasReceived_ = true;
  }

  bool isOpen(uint32_t route) const { return book_.isOpen(route); }

  // For closing: whether the sender is sure to learn that all buffers before `unfilled` are filled. If the last
  // acknowledgement was lost, nobody will be here to ask.
  bool takeLeave(Sequence unfilled, Time now);

 private:
  void adoptLanes() override;
  bool admits(const Place& place) override;
  void onLane(const Place& place) override;
  void onLetter(const Mailbox::Letter& letter) override;
  void condemn(uint32_t route, Cause cause, const std::string& why) override;
  RouteMask soundRoutes() const override { return book_.open() & ~complained_; }
  bool isMending() const override { return complained_ != 0; }
  std::vector<Note> overdueNotes() const override;

  void fence(uint32_t route);
  void repeatComplaints();
  RouteMask routesWithNothingOut(bool onlyFirstLane);

  const Established<ReceiveLanes>& link_;
  Client& client_;

  // Modulo 256. They run on through all generations, so a report needs no memory of any.
  std::array<std::array<uint8_t, kMaxLanesPerRoute>, kMaxRoutes> received_{};
  bool hasReceived_ = false;

  RouteMask complained_ = 0;
  std::array<Note, kMaxRoutes> complaints_;
  Time complainedAt_{};
  Time troubledUntil_{};
  RouteMask saidGoodbye_ = 0;
  Time nextGoodbye_{};
};

}  // namespace braid
