#include "collectives/offload/rx_channel.h"

#include <cstring>
#include <utility>

#include "common/error.h"

namespace braid::offload {
namespace {

void requireSound(bool sound) {
  if (!sound) throw Error(Fault::kRemote, "the peer sent a malformed packet; give all ranks one version of Braid");
}

}  // namespace

bool RxChannel::advance(size_t mostCallsHeld) {
  postPackets();
  bool moved = callsHeld_ < mostCallsHeld && readPacket();
  moved |= postPayloads();
  moved |= land();
  return moved;
}

void RxChannel::postPackets() {
  for (; packetsPosted_ - packetsRead_ < kPackets && !receivedFin_; ++packetsPosted_) {
    void*& request = packetRequests_[packetsPosted_ % kPackets];
    request = ring_.network.receive(ring_.connection, ring_.packet(packetsPosted_));
    if (request == nullptr) return;
  }
}

// One at most, so that what it brings is not kept waiting for another poll.
bool RxChannel::readPacket() {
  if (packetsRead_ == packetsPosted_ || receivedFin_ || announced_ - landed_ == arrivals_.size()) return false;
  if (!unread_) {
    const std::optional<size_t> bytes = ring_.network.test(packetRequests_[packetsRead_ % kPackets]);
    if (!bytes) return false;
    unread_.emplace(ring_.packet(packetsRead_).data, *bytes);
  }
  std::span<const std::byte>& rest = *unread_;
  while (!rest.empty() && announced_ - landed_ < arrivals_.size()) rest = rest.subspan(execute(rest));
  if (rest.empty()) {
    unread_.reset();
    ++packetsRead_;
  }
  return true;
}

size_t RxChannel::execute(std::span<const std::byte> rest) {
  WireRecord record{};
  requireSound(rest.size() >= sizeof record);
  std::memcpy(&record, rest.data(), sizeof record);
  requireSound(record.kind <= WireRecord::Kind::kFin && record.word < trigger::kWordsForRank);

  if (record.kind == WireRecord::Kind::kEager) {
    collectEager(record, rest.subspan(sizeof record));
    return sizeof record + WireRecord::padded(record.bytes);
  }
  if (record.kind == WireRecord::Kind::kInlinePut || record.kind == WireRecord::Kind::kRts) {
    const RmaWindow& window = windows_.holding({record.window, record.number}, record.bytes, rank_);
    std::byte* const place = window.data + record.number;
    const bool onGpu = window.extents[rank_].onGpu;
    requireSound(record.bytes != 0);
    if (record.kind == WireRecord::Kind::kInlinePut) {
      requireSound(!onGpu && WireRecord::padded(record.bytes) <= rest.size() - sizeof record);
      std::memcpy(place, rest.data() + sizeof record, record.bytes);
      return sizeof record + WireRecord::padded(record.bytes);
    }
    arrival(announced_++) = {record, {place, record.bytes, kPayloadTag, window.registrations[peer_].in}, onGpu};
  } else if (record.kind == WireRecord::Kind::kPromptSignal) {
    trigger::note(&words_[record.word], record.number);
  } else {
    receivedFin_ |= record.kind == WireRecord::Kind::kFin;
    arrival(announced_++) = {record};
  }
  return sizeof record;
}

void RxChannel::collectEager(const WireRecord& record, std::span<const std::byte> rest) {
  requireSound(WireRecord::padded(record.bytes) <= rest.size() &&
               partialEager_.size() + record.bytes <= kMostEagerBytes);
  partialEager_.insert(partialEager_.end(), rest.begin(), rest.begin() + record.bytes);
  if (record.word == WireRecord::kMoreToCome) return;
  eager_.push_back({std::exchange(partialEager_, {}), record.number, record.word == WireRecord::kEndsCall});
  callsHeld_ += eager_.back().endsCall ? 1 : 0;
}

void RxChannel::popEager() {
  callsHeld_ -= eager_.front().endsCall ? 1 : 0;
  eager_.pop_front();
}

bool RxChannel::postPayloads() {
  const uint64_t before = posted_;
  for (; posted_ != announced_; ++posted_) {
    Arrival& next = arrival(posted_);
    if (next.record.kind != WireRecord::Kind::kRts) continue;
    if (payloadsInFlight_ == kPayloadsInFlight) break;
    next.request = ring_.network.receive(ring_.connection, next.buffer);
    if (next.request == nullptr) break;
    ++payloadsInFlight_;
  }
  return posted_ != before;
}

bool RxChannel::hasLanded(Arrival& payload) {
  const std::optional<size_t> bytes = ring_.network.test(payload.request);
  if (!bytes || payload.isFlushing) return bytes.has_value();
  requireSound(*bytes == payload.buffer.bytes);
  payload.isFlushing = payload.onGpu;
  payload.request = payload.onGpu ? ring_.network.flush(ring_.connection, payload.buffer) : nullptr;
  return payload.request == nullptr;
}

bool RxChannel::land() {
  const uint64_t before = landed_;
  for (; landed_ != posted_; ++landed_) {
    Arrival& oldest = arrival(landed_);
    if (oldest.record.kind == WireRecord::Kind::kRts) {
      if (!hasLanded(oldest)) break;
      --payloadsInFlight_;
    } else if (oldest.record.kind == WireRecord::Kind::kSignal) {
      trigger::note(&words_[oldest.record.word], oldest.record.number);
    } else {
      peerHasLeft_ = true;
    }
  }
  return landed_ != before;
}

}  // namespace braid::offload
