#include "verbs/send_lanes.h"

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

  std::span<ibv_send_wr> requests() { return std::span(requests_).first(requestCount_); }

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

SendQueues::SendQueues(Bundles routes, std::shared_ptr<Mailbox> mailbox, const NcclSettings& nccl)
    : Queues(std::move(routes), std::move(mailbox)) {
  for (size_t route = 0; route < routes_.size(); ++route) {
    const bool infiniBand = routes_[route]->spec().port->rail.link == Link::kInfiniBand;
    const bool adaptive = nccl.adaptiveRouting < 0 ? infiniBand : nccl.adaptiveRouting != 0;
    adaptiveAbove_[route] = adaptive ? static_cast<uint32_t>(nccl.adaptiveThreshold) : UINT32_MAX;
  }
}

void SendQueues::post(uint32_t route, uint32_t lane, std::span<const Slice> slices) {
  Chain chain;
  for (const Slice& slice : slices) {
    const Immediate arrived = Immediate::ofSlice(slice);
    // First, so that a slice either counts whole at the receiver or not at all.
    if (Immediate::needsPosition(slice)) chain.notify(Immediate::ofPosition(slice));
    // Switches spread the packets of a plain write over many paths, but not those of a write with an immediate.
    if (slice.length > adaptiveAbove_[route]) {
      chain.write(slice, std::nullopt);
      chain.notify(arrived);
    } else {
      chain.write(slice, arrived);
    }
  }
  routes_[route]->lane(lane).send(chain.requests(), slices.size());
  ++chainsOut_[route];
  awaited_ |= bit(route);
}

bool SendQueues::ask(uint32_t route, Credit credit) {
  if (!routes_[route]->tell(Immediate::ofCredit(credit))) return false;
  asked_[route] += credit;
  awaited_ |= bit(route);
  return true;
}

void SendQueues::pollAdverts(Sequence next, Observer& observer) {
  for (Advert advert; ring_.entries[next % kMaxMessages].load(next, advert); ++next) observer.onAdvert(next, advert);
}

void SendQueues::updateAdvert(Sequence buffer, Advert& advert) {
  ring_.entries[buffer % kMaxMessages].load(buffer, advert);
}

void SendQueues::pollDeliveries(Observer& observer) { pollRoutes(awaited_, handlerFor(observer)); }

void SendQueues::adopt(Adopter& adopter, Observer& observer) { adoptNewLanes(adopter, handlerFor(observer)); }

void SendQueues::fence(uint32_t route, Observer& observer) {
  closeRoute(route, handlerFor(observer));
  chainsOut_[route] = asked_[route] = 0;
  awaited_ &= ~bit(route);
}

void SendQueues::onCompletion(uint32_t route, uint32_t lane, const ibv_wc& completion, Observer& observer) {
  if (completion.opcode == IBV_WC_RDMA_WRITE) {
    --chainsOut_[route];
    observer.onDelivered(route, lane, Lane::cookieOf(completion));
  } else {
    const Immediate grant = Immediate::decode(completion.imm_data);
    if (completion.opcode != IBV_WC_RECV_RDMA_WITH_IMM || grant.kind != Immediate::kControl ||
        grant.credit() > asked_[route]) {
      throw Error(Fault::kRemote, "the peer granted credit that was not asked for");
    }
    asked_[route] -= grant.credit();
    observer.onGrant(route, grant.credit());
  }
  if (chainsOut_[route] == 0 && asked_[route] == 0) awaited_ &= ~bit(route);
}

}  // namespace braid::verbs
