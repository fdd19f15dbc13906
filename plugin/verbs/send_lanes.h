#pragma once

#include "verbs/queues.h"
#include "verbs/wire.h"

namespace braid::verbs {

LaneTraits traits(uint32_t batch);

// Writes slices straight into the peer's buffers, and reads adverts from a ring that the peer writes.
class SendQueues final : public Queues<SendLanes> {
 public:
  SendQueues(Bundles routes, const NcclSettings& nccl);
  ~SendQueues() override { halt(); }

  // For the peer, which writes adverts on the first route.
  RemoteAddress ringAddress() const { return {reinterpret_cast<uintptr_t>(ring_.get()), ringRegion_->rkey}; }

  void confirm() override { sendConfirmation(lifeline_); }
  void post(uint32_t route, uint32_t lane, std::span<const Slice> chain) override;
  bool hasRoom(uint32_t route) const override { return queuesHaveRoom(route); }
  bool ask(uint32_t route, Credit credit) override;
  void pollAdverts(Observer& observer) override;
  void pollDeliveries(Observer& observer) override;

 private:
  void onCompletion(uint32_t route, uint32_t lane, const ibv_wc& completion, Observer& observer);

  const OwnPages<AdvertRing> ring_ = makeOnOwnPages<AdvertRing>();
  const Owned<ibv_mr> ringRegion_;
  Sequence nextAdvert_ = 0;
  RouteMask awaited_ = 0;  // the routes with chains out, or credit asked for
  std::array<uint32_t, kMaxRoutes> chainsOut_{};
  std::array<Credit, kMaxRoutes> asked_{};            // and not yet granted
  std::array<uint32_t, kMaxRoutes> adaptiveAbove_{};  // longer slices go apart from their immediates
};

}  // namespace braid::verbs
