#include "verbs/receive_lanes.h"

namespace braid::verbs {

ReceiveQueues::ReceiveQueues(Bundles routes, RemoteAddress peerRing)
    : Queues(std::move(routes)),
      flusher_(routes_),
      ringRegion_(routes_.front()->nic().registerOrdered(ring_.get(), sizeof(AdvertRing), IBV_ACCESS_LOCAL_WRITE)),
      peerRing_(peerRing) {}

void ReceiveQueues::open(Sequence buffer, const Advert& advert) {
  ring_->entries[buffer % kMaxMessages].store(buffer, advert);
  opened_ = buffer + 1;
}

// One write, or two where the ring wraps.
bool ReceiveQueues::publish(uint32_t /*eagerPlaced*/) {
  std::array<ibv_send_wr, 2> writes;
  std::array<ibv_sge, 2> pieces;
  if (published_ == opened_) return true;
  Lane& lane = routes_.front()->lane(0);
  if (!lane.hasRoomForNotes(writes.size())) return false;
  size_t used = 0;
  for (; published_ != opened_; ++used) {
    const uint32_t first = published_ % kMaxMessages;
    const uint32_t count = std::min(opened_ - published_, kMaxMessages - first);
    pieces[used] = {reinterpret_cast<uintptr_t>(&ring_->entries[first]),
                    static_cast<uint32_t>(count * sizeof(SealedAdvert)), ringRegion_->lkey};
    writes[used] = {.sg_list = &pieces[used], .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
    writes[used].wr.rdma = {peerRing_.address + first * sizeof(SealedAdvert), static_cast<uint32_t>(peerRing_.key)};
    published_ += count;
  }
  lane.sendNotes(std::span(writes).first(used));
  return true;
}

Credit ReceiveQueues::grant(uint32_t route, Credit credit) {
  credit = std::min(credit, kMaxCredit);
  return routes_[route]->tell(Immediate{Immediate::kCredit, credit}.encode()) ? credit : 0;
}

void ReceiveQueues::poll(Observer& observer) {
  const auto handle = [&](uint32_t route, uint32_t /*lane*/, const ibv_wc& completion) {
    onCompletion(route, completion, observer);
  };
  adoptNewLanes(handle, [](uint32_t /*route*/, uint32_t /*lane*/, bool /*open*/) {});
  pollRoutes(kAllRoutes, handle);
}

void ReceiveQueues::onCompletion(uint32_t route, const ibv_wc& completion, Observer& observer) {
  if (completion.opcode == IBV_WC_RDMA_READ) return flusher_.onRead(route);
  if (completion.opcode != IBV_WC_RECV_RDMA_WITH_IMM)
    throw Error(Fault::kRemote, "the peer sent something that is not a slice");
  const Immediate immediate = Immediate::decode(completion.imm_data);
  if (immediate.kind == Immediate::kCredit) return observer.onAsk(route, immediate.value);
  Arrival arrival{.slot = immediate.slot, .queued = immediate.queued};
  if (immediate.kind == Immediate::kTotal) {
    arrival.total = immediate.value;
  } else {
    arrival.slices = 1;
    arrival.length = immediate.value;
    arrival.total = immediate.kind == Immediate::kWhole ? 1 : 0;
    arrival.paid = immediate.paid;
    flusher_.onSlice(route);
  }
  observer.onArrival(route, arrival);
}

}  // namespace braid::verbs
