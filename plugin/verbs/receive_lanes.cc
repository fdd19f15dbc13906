#include "verbs/receive_lanes.h"

#include "base/error.h"
#include "lane/lifeline.h"

namespace braid::verbs {
namespace {

// Receives carry no buffer, so they are all alike, and are replaced many to a doorbell.
constexpr uint32_t kReceiveRefill = 32;

// Nobody waits for an advert's completion. One in so many asks for it, to free the send queue.
constexpr uint32_t kAdvertSignalPeriod = Bundle::kAdvertWrites / 2;

}  // namespace

ReceiveQueues::ReceiveQueues(Bundles routes, RemoteAddress peerRing)
    : routes_(std::move(routes)),
      flusher_(routes_),
      ringRegion_(routes_.front()->nic().registerOrdered(ring_.get(), sizeof(AdvertRing), IBV_ACCESS_LOCAL_WRITE)),
      peerRing_(peerRing) {
  for (uint32_t route = 0; route < routes_.size(); ++route) {
    for (uint32_t lane = 0; lane < routes_[route]->laneCount(); ++lane) {
      for (uint32_t posted = 0; posted < Bundle::kReceivesPerLane; posted += kReceiveRefill) postReceives(route, lane);
    }
  }
}

void ReceiveQueues::postReceives(uint32_t route, uint32_t lane) {
  std::array<ibv_recv_wr, kReceiveRefill> chain;
  for (size_t i = 0; i < chain.size(); ++i) chain[i] = {lane, i + 1 < chain.size() ? &chain[i + 1] : nullptr};
  routes_[route]->lane(lane).receive(chain.front());
}

void ReceiveQueues::open(Sequence buffer, const Advert& advert) {
  ring_->entries[buffer % kMaxMessages].store(buffer, advert);
  opened_ = buffer + 1;
}

// One write, or two where the ring wraps.
bool ReceiveQueues::publish(uint32_t /*eagerPlaced*/) {
  std::array<ibv_send_wr, 2> writes;
  std::array<ibv_sge, 2> pieces;
  if (published_ == opened_) return true;
  if (writesPosted_ - writesRetired_ + writes.size() > Bundle::kAdvertWrites) return false;
  for (size_t i = 0; published_ != opened_; ++i) {
    const uint32_t first = published_ % kMaxMessages;
    const uint32_t count = std::min(opened_ - published_, kMaxMessages - first);
    pieces[i] = {reinterpret_cast<uintptr_t>(&ring_->entries[first]),
                 static_cast<uint32_t>(count * sizeof(SealedAdvert)), ringRegion_->lkey};
    writes[i] = {.sg_list = &pieces[i], .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
    writes[i].wr.rdma = {peerRing_.address + first * sizeof(SealedAdvert), static_cast<uint32_t>(peerRing_.key)};
    if (++writesPosted_ % kAdvertSignalPeriod == 0) writes[i].send_flags = IBV_SEND_SIGNALED;
    if (i != 0) writes[i - 1].next = &writes[i];
    published_ += count;
  }
  routes_.front()->lane(0).send(writes.front());
  return true;
}

void ReceiveQueues::poll(Observer& observer) {
  for (uint32_t route = 0; route < routes_.size(); ++route) {
    routes_[route]->poll([&](const ibv_wc& completion) {
      switch (completion.opcode) {
        case IBV_WC_RECV_RDMA_WITH_IMM:
          return onImmediate(route, completion, observer);
        case IBV_WC_RDMA_WRITE:
          writesRetired_ += kAdvertSignalPeriod;
          return;
        case IBV_WC_RDMA_READ:
          return flusher_.onRead(route);
        default:
          throw Error(Fault::kRemote, "the peer sent something that is not a slice");
      }
    });
  }
}

void ReceiveQueues::onImmediate(uint32_t route, const ibv_wc& completion, Observer& observer) {
  const auto lane = static_cast<uint32_t>(completion.wr_id);
  if (++receivesUsed_[route][lane] == kReceiveRefill) {
    receivesUsed_[route][lane] = 0;
    postReceives(route, lane);
  }
  const Immediate immediate = Immediate::decode(completion.imm_data);
  Arrival arrival{.slot = immediate.slot, .queued = immediate.queued};
  if (immediate.kind == Immediate::kTotal) {
    arrival.total = immediate.value;
  } else if (immediate.kind == Immediate::kWhole || immediate.kind == Immediate::kPart) {
    arrival.slices = 1;
    arrival.length = immediate.value;
    arrival.total = immediate.kind == Immediate::kWhole ? 1 : 0;
    flusher_.onSlice(route);
  } else {
    throw Error(Fault::kRemote, "the peer sent an immediate of unknown kind");
  }
  observer.onArrival(route, arrival);
}

bool ReceiveQueues::peerLeft() {
  checkHealth(routes_);
  return hasHungUp(lifeline_);
}

void ReceiveQueues::halt() {
  for (const auto& route : routes_) route->halt();
  hangUp(lifeline_);
}

}  // namespace braid::verbs
