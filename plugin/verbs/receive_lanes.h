#pragma once

#include "verbs/flusher.h"
#include "verbs/queues.h"
#include "verbs/wire.h"

namespace braid::verbs {

// Writes adverts into the peer's ring, and learns of slices from their immediates.
class ReceiveQueues final : public Queues<ReceiveLanes> {
 public:
  ReceiveQueues(Bundles routes, RemoteAddress peerRing);
  ~ReceiveQueues() override { halt(); }

  void open(Sequence buffer, const Advert& advert) override;
  bool publish(uint32_t eagerPlaced) override;
  Credit grant(uint32_t route, Credit credit) override;
  void poll(Observer& observer) override;
  uint64_t flush(const std::byte* data, const Memory& memory) override { return flusher_.start(data, memory); }
  bool flushed(uint64_t ticket) const override { return flusher_.finished(ticket); }

 private:
  void onCompletion(uint32_t route, const ibv_wc& completion, Observer& observer);

  Flusher flusher_;

  // A copy of the peer's ring, to write from.
  const OwnPages<AdvertRing> ring_ = makeOnOwnPages<AdvertRing>();
  const Owned<ibv_mr> ringRegion_;
  const RemoteAddress peerRing_;
  Sequence opened_ = 0;
  Sequence published_ = 0;
};

}  // namespace braid::verbs
