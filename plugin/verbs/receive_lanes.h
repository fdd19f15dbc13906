#pragma once

#include "verbs/flusher.h"
#include "verbs/queues.h"

namespace braid::verbs {

// Writes adverts into the peer's ring, from a copy of it, and learns of slices from their immediates.
class ReceiveQueues final : public Queues<ReceiveLanes> {
 public:
  ReceiveQueues(Bundles routes, std::shared_ptr<Mailbox> mailbox);
  ~ReceiveQueues() override { halt(); }

  void open(Sequence buffer, const Advert& advert) override;
  bool publish(uint32_t eagerPlaced) override;
  Credit grant(uint32_t route, Credit credit) override;
  void poll(Observer& observer) override;
  void adopt(Adopter& adopter, Observer& observer) override;
  void fence(uint32_t route, Observer& observer) override;
  uint64_t flush(const std::byte* data, const Memory& memory) override { return flusher_.start(data, memory); }
  bool flushed(uint64_t ticket) const override { return flusher_.finished(ticket); }

 private:
  auto handlerFor(Observer& observer) {
    return [this, &observer](uint32_t route, uint32_t lane, const ibv_wc& completion) {
      onCompletion(route, lane, completion, observer);
    };
  }
  void onCompletion(uint32_t route, uint32_t lane, const ibv_wc& completion, Observer& observer);
  Bundle* firstOpenRoute() const;
  [[gnu::noinline]] void moveAdverts();

  Bundle* advertising_;  // null while no route is open
  bool movesAdverts_ = false;
  Sequence opened_ = 0;
  Sequence published_ = 0;
  Flusher flusher_;

  // For each lane, the position that has come ahead of its next slice.
  std::array<std::array<Immediate::Position, kMaxLanesPerRoute>, kMaxMainRoutes> positions_;
};

}  // namespace braid::verbs
