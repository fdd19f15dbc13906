#pragma once

#include "verbs/queues.h"

namespace braid::verbs {

LaneTraits traits(uint32_t batch);

// Writes slices straight into the peer's buffers, and reads adverts from a ring that the peer writes.
class SendQueues final : public Queues<SendLanes> {
 public:
  SendQueues(Bundles routes, std::shared_ptr<Mailbox> mailbox, const NcclSettings& nccl);
  ~SendQueues() override { halt(); }

  void confirm() override { sendConfirmation(lifeline_); }
  void post(uint32_t route, uint32_t lane, std::span<const Slice> chain) override;
  bool hasRoom(uint32_t route) const override { return queuesHaveRoom(route); }
  bool ask(uint32_t route, Credit credit) override;
  void pollAdverts(Sequence next, Observer& observer) override;
  void updateAdvert(Sequence buffer, Advert& advert) override;
  void pollDeliveries(Observer& observer) override;
  void adopt(Adopter& adopter, Observer& observer) override;
  void fence(uint32_t route, Observer& observer) override;

 private:
  auto handlerFor(Observer& observer) {
    return [this, &observer](uint32_t route, uint32_t lane, const ibv_wc& completion) {
      onCompletion(route, lane, completion, observer);
    };
  }
  void onCompletion(uint32_t route, uint32_t lane, const ibv_wc& completion, Observer& observer);

  RouteMask awaited_ = 0;  // the routes with slices out, or credit asked for
  std::array<uint32_t, kMaxMainRoutes> slicesOut_{};
  std::array<Credit, kMaxMainRoutes> asked_{};            // and not yet granted
  std::array<uint32_t, kMaxMainRoutes> adaptiveAbove_{};  // longer slices go apart from their immediates
};

}  // namespace braid::verbs
