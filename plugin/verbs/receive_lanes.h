#pragma once

#include "base/descriptor.h"
#include "verbs/bundle.h"
#include "verbs/flusher.h"
#include "verbs/wire.h"

namespace braid::verbs {

// Writes adverts into the peer's ring, and learns of slices from their immediates.
class ReceiveQueues final : public ReceiveLanes {
 public:
  ReceiveQueues(Bundles routes, RemoteAddress peerRing);
  ~ReceiveQueues() override { halt(); }

  void adoptLifeline(Descriptor socket) { lifeline_ = std::move(socket); }

  std::unique_ptr<Memory> registerMemory(const MemoryRange& range) override { return registerOn(routes_, range); }
  void open(Sequence buffer, const Advert& advert) override;
  bool publish(uint32_t eagerPlaced) override;
  void poll(Observer& observer) override;
  uint64_t flush(const std::byte* data, const Memory& memory) override { return flusher_.start(data, memory); }
  bool flushed(uint64_t ticket) const override { return flusher_.finished(ticket); }
  bool peerLeft() override;
  void halt() override;

 private:
  void postReceives(uint32_t route, uint32_t lane);
  void onImmediate(uint32_t route, const ibv_wc& completion, Observer& observer);

  const Bundles routes_;
  Flusher flusher_;
  Descriptor lifeline_;
  std::array<std::array<uint8_t, kMaxLanesPerRoute>, kMaxRoutes> receivesUsed_{};

  // A copy of the peer's ring, to write from.
  const OwnPages<AdvertRing> ring_ = makeOnOwnPages<AdvertRing>();
  const Owned<ibv_mr> ringRegion_;
  const RemoteAddress peerRing_;
  Sequence opened_ = 0;
  Sequence published_ = 0;
  uint32_t writesPosted_ = 0;
  uint32_t writesRetired_ = 0;
};

}  // namespace braid::verbs
