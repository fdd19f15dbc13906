#include "collectives/offload/outbox.h"

#include <algorithm>
#include <cstring>

namespace braid::offload {

// It counts on nothing of the open parcel, and on a record's worth of each further one being lost.
bool Outbox::hasRoom(size_t bytes) const {
  const size_t needed = (bytes <= kMostInlineBytes ? bytes : 0) + 4 * sizeof(Record);
  const size_t freeParcels = kParcels - (mark().parcels - parcels_.done);
  return needed <= freeParcels * (kParcelBytes - 2 * sizeof(Record)) &&
         payloads_.queued - payloads_.done < kQueuedPayloads;
}

void Outbox::appendInline(std::span<const std::byte> bytes, const auto& recordFor) {
  size_t offset = 0;
  do {
    if (openBytes_ + sizeof(Record) >= kParcelBytes) seal();
    const size_t part = std::min(bytes.size() - offset, kParcelBytes - openBytes_ - sizeof(Record));
    std::ranges::copy(bytes.subspan(offset, part), append(recordFor(offset, part), Record::padded(part)));
    offset += part;
  } while (offset < bytes.size());
}

void Outbox::put(const Put& put) {
  const Window& source = windows_.holding(put.from, put.bytes, rank_);
  const Window& target = windows_.holding(put.to, put.bytes, peer_);
  if (put.bytes == 0) return;
  std::byte* const data = source.data + put.from.offset;
  if (put.bytes <= kMostInlineBytes && !source.extents[rank_].onGpu && !target.extents[peer_].onGpu) {
    return appendInline({data, put.bytes}, [&](size_t offset, size_t part) {
      return Record::ofPut(Record::Kind::kInlinePut, {put.to.window, put.to.offset + offset}, part);
    });
  }
  if (openNotices_ == kNoticesInParcel) seal();
  append(Record::ofPut(Record::Kind::kNotice, put.to, put.bytes));
  ++openNotices_;
  payloads_[payloads_.queued] = {{data, put.bytes, kPayloadTag, source.registrations[peer_].out}, mark().parcels};
  ++payloads_.queued;
}

void Outbox::sendEager(std::span<const std::byte> bytes, uint64_t passesBefore, bool endsCall) {
  appendInline(bytes, [&](size_t offset, size_t part) {
    const Record::Ending last = endsCall ? Record::kEndsCall : Record::kEndsMessage;
    return Record{Record::Kind::kEager, 0, offset + part < bytes.size() ? Record::kMoreToCome : last,
                  static_cast<uint32_t>(part), passesBefore};
  });
}

std::byte* Outbox::append(const Record& record, size_t trailing) {
  if (openBytes_ + sizeof record + trailing > kParcelBytes) seal();
  std::byte* const place = line_.parcel(parcels_.queued).data + openBytes_;
  std::memcpy(place, &record, sizeof record);
  openBytes_ += sizeof record + trailing;
  return place + sizeof record;
}

void Outbox::seal() {
  parcels_[parcels_.queued] = {line_.parcel(parcels_.queued, openBytes_)};
  ++parcels_.queued;
  openBytes_ = openNotices_ = 0;
}

bool Outbox::post(auto& queue, size_t mostInFlight) {
  const uint64_t before = queue.posted;
  for (; queue.posted != queue.queued && queue.posted - queue.done < mostInFlight; ++queue.posted) {
    Send& send = queue[queue.posted];
    if (send.afterParcels > parcels_.posted) break;
    send.request = line_.network.send(line_.connection, send.buffer);
    if (send.request == nullptr) break;
  }
  return queue.posted != before;
}

bool Outbox::retire(auto& queue) {
  const uint64_t before = queue.done;
  while (queue.done != queue.posted && line_.network.test(queue[queue.done].request)) ++queue.done;
  return queue.done != before;
}

bool Outbox::advance() {
  // While an earlier parcel waits, the open one goes on filling.
  if (openBytes_ != 0 && parcels_.posted == parcels_.queued) seal();
  bool moved = post(parcels_, kParcels);
  moved |= post(payloads_, kPayloadsInFlight);
  moved |= retire(parcels_);
  moved |= retire(payloads_);
  return moved;
}

}  // namespace braid::offload
