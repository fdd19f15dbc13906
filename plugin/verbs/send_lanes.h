#pragma once

#include "base/descriptor.h"
#include "verbs/bundle.h"
#include "verbs/wire.h"

namespace braid::verbs {

LaneTraits traits(uint32_t batch);

// Writes slices straight into the peer's buffers, and reads adverts from a ring that the peer writes.
class SendQueues final : public SendLanes {
 public:
  SendQueues(Bundles routes, const NcclSettings& nccl);
  ~SendQueues() override { halt(); }

  // For the peer, which writes adverts on the first route.
  RemoteAddress ringAddress() const { return {reinterpret_cast<uintptr_t>(ring_.get()), ringRegion_->rkey}; }
  void adoptLifeline(Descriptor socket) { lifeline_ = std::move(socket); }

  std::unique_ptr<Memory> registerMemory(const MemoryRange& range) override { return registerOn(routes_, range); }
  void confirm() override;
  void post(uint32_t route, uint32_t lane, std::span<const Slice> chain) override;
  void pollAdverts(Observer& observer) override;
  void pollDeliveries(Observer& observer) override;
  bool peerLeft() override;
  void halt() override;

 private:
  const Bundles routes_;
  const OwnPages<AdvertRing> ring_ = makeOnOwnPages<AdvertRing>();
  const Owned<ibv_mr> ringRegion_;
  Descriptor lifeline_;
  Sequence nextAdvert_ = 0;
  std::array<uint32_t, kMaxRoutes> chainsOut_{};
  std::array<uint32_t, kMaxRoutes> adaptiveAbove_{};  // longer slices go apart from their immediates
};

}  // namespace braid::verbs
