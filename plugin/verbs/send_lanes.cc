#include "verbs/send_lanes.h"

#include "lane/lifeline.h"

namespace braid::verbs {
namespace {

// Work requests that leave with one doorbell, and end in one completion.
class Chain {
 public:
  void write(const Slice& slice, std::optional<Immediate> immediate) {
    ibv_send_wr& request = append(immediate);
    if (slice.length == 0) return;
    ibv_sge& piece = pieces_[pieceCount_++];
    piece = {reinterpret_cast<uintptr_t>(slice.source), slice.length, slice.localKey};
    request.sg_list = &piece;
    request.num_sge = 1;
    request.wr.rdma = {slice.target, slice.remoteKey};
  }

  void notify(Immediate immediate) { append(immediate); }

  ibv_send_wr& finish(uint64_t id) {
    ibv_send_wr& last = requests_[requestCount_ - 1];
    last.wr_id = id;
    last.send_flags = IBV_SEND_SIGNALED;
    return requests_.front();
  }

 private:
  ibv_send_wr& append(std::optional<Immediate> immediate) {
    ibv_send_wr& request = requests_[requestCount_];
    request = {.opcode = immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE};
    if (immediate) request.imm_data = immediate->encode();
    if (requestCount_ != 0) requests_[requestCount_ - 1].next = &request;
    ++requestCount_;
    return request;
  }

  std::array<ibv_send_wr, kMaxBatch * Bundle::kRequestsPerSlice> requests_;
  std::array<ibv_sge, kMaxBatch> pieces_;
  size_t requestCount_ = 0;
  size_t pieceCount_ = 0;
};

}  // namespace

LaneTraits traits(uint32_t batch) {
  return {.sliceCost = std::chrono::microseconds(1), .lanesShareWire = true, .batch = batch};
}

SendQueues::SendQueues(Bundles routes, const NcclSettings& nccl)
    : routes_(std::move(routes)),
      ringRegion_(routes_.front()->nic().registerOrdered(ring_.get(), sizeof(AdvertRing),
                                                         IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)) {
  for (size_t route = 0; route < routes_.size(); ++route) {
    const bool infiniBand = routes_[route]->spec().port->rail.link == Link::kInfiniBand;
    const bool adaptive = nccl.adaptiveRouting < 0 ? infiniBand : nccl.adaptiveRouting != 0;
    adaptiveAbove_[route] = adaptive ? static_cast<uint32_t>(nccl.adaptiveThreshold) : UINT32_MAX;
  }
}

void SendQueues::confirm() { sendConfirmation(lifeline_); }

void SendQueues::post(uint32_t route, uint32_t lane, std::span<const Slice> slices) {
  Chain chain;
  for (const Slice& slice : slices) {
    const uint32_t slot = slice.buffer % kMaxMessages;
    const Immediate arrived{slice.total == 1 ? Immediate::kWhole : Immediate::kPart, slice.queued, slot, slice.length};
    // Switches spread the packets of a plain write over many paths, but not those of a write with an immediate.
    if (slice.length > adaptiveAbove_[route]) {
      chain.write(slice, std::nullopt);
      chain.notify(arrived);
    } else {
      chain.write(slice, arrived);
    }
    if (slice.total > 1) chain.notify({Immediate::kTotal, slice.queued, slot, slice.total});
  }
  routes_[route]->lane(lane).send(chain.finish(uint64_t{lane} << 32 | slices.size()));
  ++chainsOut_[route];
}

void SendQueues::pollAdverts(Observer& observer) {
  for (Advert advert; ring_->entries[nextAdvert_ % kMaxMessages].load(nextAdvert_, advert); ++nextAdvert_) {
    observer.onAdvert(advert);
  }
}

void SendQueues::pollDeliveries(Observer& observer) {
  for (uint32_t route = 0; route < routes_.size(); ++route) {
    if (chainsOut_[route] == 0) continue;
    routes_[route]->poll([&](const ibv_wc& completion) {
      --chainsOut_[route];
      observer.onDelivered(route, completion.wr_id >> 32, static_cast<uint32_t>(completion.wr_id));
    });
  }
}

bool SendQueues::peerLeft() {
  checkHealth(routes_);
  return hasHungUp(lifeline_);
}

void SendQueues::halt() {
  for (const auto& route : routes_) route->halt();
  hangUp(lifeline_);
}

}  // namespace braid::verbs
