#include "collectives/offload/tx_channel.h"

#include <algorithm>
#include <cstring>

namespace braid::offload {

// It counts on nothing of the open packet, and on a record's worth of each further one being lost.
bool TxChannel::hasRoom(size_t bytes) const {
  const size_t needed = (bytes <= kMostInlineBytes ? bytes : 0) + 4 * sizeof(WireRecord);
  const size_t freePackets = kPackets - (mark().packets - packets_.done);
  return needed <= freePackets * (kPacketBytes - 2 * sizeof(WireRecord)) &&
         payloads_.queued - payloads_.done < kQueuedPayloads;
}

void TxChannel::appendInline(std::span<const std::byte> bytes, const auto& recordFor) {
  size_t offset = 0;
  do {
    if (openBytes_ + sizeof(WireRecord) >= kPacketBytes) seal();
    const size_t part = std::min(bytes.size() - offset, kPacketBytes - openBytes_ - sizeof(WireRecord));
    std::ranges::copy(bytes.subspan(offset, part), append(recordFor(offset, part), WireRecord::padded(part)));
    offset += part;
  } while (offset < bytes.size());
}

void TxChannel::put(const Put& put) {
  const RmaWindow& source = windows_.holding(put.from, put.bytes, rank_);
  const RmaWindow& target = windows_.holding(put.to, put.bytes, peer_);
  if (put.bytes == 0) return;
  std::byte* const data = source.data + put.from.offset;
  if (put.bytes <= kMostInlineBytes && !source.extents[rank_].onGpu && !target.extents[peer_].onGpu) {
    return appendInline({data, put.bytes}, [&](size_t offset, size_t part) {
      return WireRecord::ofPut(WireRecord::Kind::kInlinePut, {put.to.window, put.to.offset + offset}, part);
    });
  }
  if (openRts_ == kRtsInPacket) seal();
  append(WireRecord::ofPut(WireRecord::Kind::kRts, put.to, put.bytes));
  ++openRts_;
  payloads_[payloads_.queued] = {{data, put.bytes, kPayloadTag, source.registrations[peer_].out}, mark().packets};
  ++payloads_.queued;
}

void TxChannel::sendEager(std::span<const std::byte> bytes, uint64_t passesBefore, bool endsCall) {
  appendInline(bytes, [&](size_t offset, size_t part) {
    const WireRecord::Ending last = endsCall ? WireRecord::kEndsCall : WireRecord::kEndsMessage;
    return WireRecord{WireRecord::Kind::kEager, 0, offset + part < bytes.size() ? WireRecord::kMoreToCome : last,
                      static_cast<uint32_t>(part), passesBefore};
  });
}

std::byte* TxChannel::append(const WireRecord& record, size_t trailing) {
  if (openBytes_ + sizeof record + trailing > kPacketBytes) seal();
  std::byte* const place = ring_.packet(packets_.queued).data + openBytes_;
  std::memcpy(place, &record, sizeof record);
  openBytes_ += sizeof record + trailing;
  return place + sizeof record;
}

void TxChannel::seal() {
  packets_[packets_.queued] = {ring_.packet(packets_.queued, openBytes_)};
  ++packets_.queued;
  openBytes_ = openRts_ = 0;
}

bool TxChannel::post(auto& queue, size_t mostInFlight) {
  const uint64_t before = queue.posted;
  for (; queue.posted != queue.queued && queue.posted - queue.done < mostInFlight; ++queue.posted) {
    Send& send = queue[queue.posted];
    if (send.afterPackets > packets_.posted) break;
    send.request = ring_.network.send(ring_.connection, send.buffer);
    if (send.request == nullptr) break;
  }
  return queue.posted != before;
}

bool TxChannel::retire(auto& queue) {
  const uint64_t before = queue.done;
  while (queue.done != queue.posted && ring_.network.test(queue[queue.done].request)) ++queue.done;
  return queue.done != before;
}

bool TxChannel::advance() {
  // While an earlier packet waits, the open one goes on filling.
  if (openBytes_ != 0 && packets_.posted == packets_.queued) seal();
  bool moved = post(packets_, kPackets);
  moved |= post(payloads_, kPayloadsInFlight);
  moved |= retire(packets_);
  moved |= retire(payloads_);
  return moved;
}

}  // namespace braid::offload
