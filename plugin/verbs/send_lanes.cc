#include "verbs/send_lanes.h"

namespace braid::verbs {
namespace {

void addImmediate(ibv_send_wr& write, Immediate immediate) {
  write.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
  write.imm_data = immediate.encode();
}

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

[[gnu::flatten]] void SendQueues::post(uint32_t route, uint32_t lane, std::span<const Slice> slices) {
  std::array<ibv_send_wr, kMaxBatch * Bundle::kRequestsPerSlice> chain;
  std::array<ibv_sge, kMaxBatch> pieces;
  ibv_send_wr* end = chain.data();
  ibv_sge* piece = pieces.data();
  const auto append = [&](ibv_sge* source, uint64_t target, uint32_t key) -> ibv_send_wr& {
    prepareWrite(*end, source, target, key);
    end->next = end + 1;
    return *end++;
  };
  for (const Slice& slice : slices) {
    // First, so that a slice either counts whole at the receiver or not at all.
    if (Immediate::needsPosition(slice)) addImmediate(append(nullptr, 0, 0), Immediate::ofPosition(slice));
    *piece = {reinterpret_cast<uintptr_t>(slice.source), slice.length, slice.localKey};
    if (slice.length != 0) append(piece++, slice.target, slice.remoteKey);
    // Switches spread the packets of a plain write over many paths, but not those of a write with an immediate.
    if (slice.length == 0 || slice.length > adaptiveAbove_[route]) append(nullptr, 0, 0);
    addImmediate(end[-1], Immediate::ofSlice(slice));
  }
  end[-1].next = nullptr;
  routes_[route]->lane(lane).send({chain.data(), end}, slices.size());
  slicesOut_[route] += slices.size();
  awaited_ |= bit(route);
}

bool SendQueues::ask(uint32_t route, Credit credit) {
  if (!routes_[route]->tell(Immediate::ofCredit(credit))) return false;
  asked_[route] += credit;
  awaited_ |= bit(route);
  return true;
}

[[gnu::flatten]] void SendQueues::pollAdverts(Sequence next, Observer& observer) {
  for (Advert advert; ring_.entries[next % kMaxMessages].load(next, advert); ++next) observer.onAdvert(next, advert);
}

void SendQueues::updateAdvert(Sequence buffer, Advert& advert) {
  ring_.entries[buffer % kMaxMessages].load(buffer, advert);
}

[[gnu::flatten]] void SendQueues::pollDeliveries(Observer& observer) { pollRoutes(awaited_, handlerFor(observer)); }

void SendQueues::adopt(Adopter& adopter, Observer& observer) { adoptNewLanes(adopter, handlerFor(observer)); }

void SendQueues::fence(uint32_t route, Observer& observer) {
  closeRoute(route, handlerFor(observer));
  slicesOut_[route] = asked_[route] = 0;
  awaited_ &= ~bit(route);
}

void SendQueues::onCompletion(uint32_t route, uint32_t lane, const ibv_wc& completion, Observer& observer) {
  if (completion.opcode == IBV_WC_RDMA_WRITE) {
    slicesOut_[route] -= Lane::slicesOf(completion);
    observer.onDelivered(route, lane, Lane::slicesOf(completion));
  } else {
    const Immediate grant = Immediate::decode(completion.imm_data);
    if (completion.opcode != IBV_WC_RECV_RDMA_WITH_IMM || grant.kind != Immediate::kControl ||
        grant.credit() > asked_[route]) {
      throw Error(Fault::kRemote, "the peer granted credit that was not asked for");
    }
    asked_[route] -= grant.credit();
    observer.onGrant(route, grant.credit());
  }
  if (slicesOut_[route] == 0 && asked_[route] == 0) awaited_ &= ~bit(route);
}

}  // namespace braid::verbs
