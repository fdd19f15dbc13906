#include "verbs/receive_lanes.h"

namespace braid::verbs {

ReceiveQueues::ReceiveQueues(Bundles routes, std::shared_ptr<Mailbox> mailbox)
    : Queues(std::move(routes), std::move(mailbox)), advertising_(firstOpenRoute()), flusher_(routes_) {}

void ReceiveQueues::open(Sequence buffer, const Advert& advert) {
  ring_.entries[buffer % kMaxMessages].store(buffer, advert);
  if (buffer == opened_) ++opened_;
  // No further back than the ring reaches.
  published_ = opened_ - std::min(std::max(opened_ - published_, opened_ - buffer), kMaxMessages);
}

// One write, or two where the ring wraps.
[[gnu::flatten]] bool ReceiveQueues::publish(uint32_t /*eagerPlaced*/) {
  if (movesAdverts_) moveAdverts();
  if (movesAdverts_) return false;
  while (published_ != opened_ && advertising_ != nullptr) {
    Lane& lane = advertising_->lane(0);
    if (!lane.hasRoomForNote()) return false;
    const uint32_t first = published_ % kMaxMessages;
    const uint32_t count = std::min(opened_ - published_, kMaxMessages - first);
    published_ += count;
    ibv_sge piece{reinterpret_cast<uintptr_t>(&ring_.entries[first]),
                  static_cast<uint32_t>(count * sizeof(SealedAdvert)), advertising_->ringRegion().lkey};
    const RemoteAddress peerRing = advertising_->peerRing();
    ibv_send_wr write;
    prepareWrite(write, &piece, peerRing.address + first * sizeof(SealedAdvert), static_cast<uint32_t>(peerRing.key));
    lane.sendNote(write);
  }
  return true;
}

Bundle* ReceiveQueues::firstOpenRoute() const {
  const auto found = std::find_if(routes_.begin(), routes_.end(), std::mem_fn(&Bundle::isOpen));
  return found == routes_.end() ? nullptr : found->get();
}

// A write that is late on the old route would replace a newer entry, so that route must be fenced or have nothing out.
void ReceiveQueues::moveAdverts() {
  Bundle* const best = firstOpenRoute();
  if (best != advertising_ && advertising_ != nullptr) {
    advertising_->lane(0).examine();
    if (advertising_->lane(0).isWaiting()) return;
  }
  movesAdverts_ = false;
  if (std::exchange(advertising_, best) != best) published_ = opened_ - kMaxMessages;
}

Credit ReceiveQueues::grant(uint32_t route, Credit credit) {
  credit = std::min(credit, kMaxCredit);
  return routes_[route]->tell(Immediate::ofCredit(credit)) ? credit : 0;
}

[[gnu::flatten]] void ReceiveQueues::poll(Observer& observer) { pollRoutes(kAllRoutes, handlerFor(observer)); }

void ReceiveQueues::adopt(Adopter& adopter, Observer& observer) {
  adoptNewLanes(adopter, handlerFor(observer));
  movesAdverts_ = firstOpenRoute() != advertising_;
}

void ReceiveQueues::fence(uint32_t route, Observer& observer) {
  closeRoute(route, handlerFor(observer));
  positions_[route] = {};
  flusher_.onFence(route);
  if (advertising_ == routes_[route].get()) advertising_ = nullptr;
  movesAdverts_ = true;
}

void ReceiveQueues::onCompletion(uint32_t route, uint32_t lane, const ibv_wc& completion, Observer& observer) {
  if (completion.opcode == IBV_WC_RDMA_READ) return flusher_.onRead(route);
  if (completion.opcode != IBV_WC_RECV_RDMA_WITH_IMM || lane == kSidePlace)
    throw Error(Fault::kRemote, "the peer sent something that is not a slice");
  const Immediate immediate = Immediate::decode(completion.imm_data);
  if (immediate.kind == Immediate::kControl) return observer.onAsk(route, immediate.credit());
  Immediate::Position& position = positions_[route][lane];
  if (immediate.kind == Immediate::kPosition) {
    position = immediate.position();
    return;
  }
  flusher_.onSlice(route);
  observer.onArrival(route, lane, immediate.arrival(std::exchange(position, {})));
}

}  // namespace braid::verbs
