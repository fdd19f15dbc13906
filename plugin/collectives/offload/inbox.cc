#include "collectives/offload/inbox.h"

#include <cstring>
#include <utility>

#include "common/error.h"

namespace braid::offload {
namespace {

void requireSound(bool sound) {
  if (!sound) throw Error(Fault::kRemote, "the peer sent a malformed parcel; give all ranks one version of Braid");
}

}  // namespace

bool Inbox::advance(size_t mostCallsHeld) {
  postParcels();
  bool moved = callsHeld_ < mostCallsHeld && readParcel();
  moved |= postPayloads();
  moved |= land();
  return moved;
}

void Inbox::postParcels() {
  for (; parcelsPosted_ - parcelsRead_ < kParcels && !heardGoodbye_; ++parcelsPosted_) {
    void*& request = parcelRequests_[parcelsPosted_ % kParcels];
    request = line_.network.receive(line_.connection, line_.parcel(parcelsPosted_));
    if (request == nullptr) return;
  }
}

// One at most, so that what it brings is not kept waiting for another poll.
bool Inbox::readParcel() {
  if (parcelsRead_ == parcelsPosted_ || heardGoodbye_ || noticed_ - landed_ == arrivals_.size()) return false;
  if (!unread_) {
    const std::optional<size_t> bytes = line_.network.test(parcelRequests_[parcelsRead_ % kParcels]);
    if (!bytes) return false;
    unread_.emplace(line_.parcel(parcelsRead_).data, *bytes);
  }
  std::span<const std::byte>& rest = *unread_;
  while (!rest.empty() && noticed_ - landed_ < arrivals_.size()) rest = rest.subspan(obey(rest));
  if (rest.empty()) {
    unread_.reset();
    ++parcelsRead_;
  }
  return true;
}

size_t Inbox::obey(std::span<const std::byte> rest) {
  Record record{};
  requireSound(rest.size() >= sizeof record);
  std::memcpy(&record, rest.data(), sizeof record);
  requireSound(record.kind <= Record::Kind::kGoodbye && record.word < trigger::kWordsForRank);

  if (record.kind == Record::Kind::kEager) {
    collectEager(record, rest.subspan(sizeof record));
    return sizeof record + Record::padded(record.bytes);
  }
  if (record.kind == Record::Kind::kInlinePut || record.kind == Record::Kind::kNotice) {
    const Window& window = windows_.holding({record.window, record.number}, record.bytes, rank_);
    std::byte* const place = window.data + record.number;
    const bool onGpu = window.extents[rank_].onGpu;
    requireSound(record.bytes != 0);
    if (record.kind == Record::Kind::kInlinePut) {
      requireSound(!onGpu && Record::padded(record.bytes) <= rest.size() - sizeof record);
      std::memcpy(place, rest.data() + sizeof record, record.bytes);
      return sizeof record + Record::padded(record.bytes);
    }
    arrival(noticed_++) = {record, {place, record.bytes, kPayloadTag, window.registrations[peer_].in}, onGpu};
  } else if (record.kind == Record::Kind::kPromptSignal) {
    trigger::note(&words_[record.word], record.number);
  } else {
    heardGoodbye_ |= record.kind == Record::Kind::kGoodbye;
    arrival(noticed_++) = {record};
  }
  return sizeof record;
}

void Inbox::collectEager(const Record& record, std::span<const std::byte> rest) {
  requireSound(Record::padded(record.bytes) <= rest.size() && partialEager_.size() + record.bytes <= kMostEagerBytes);
  partialEager_.insert(partialEager_.end(), rest.begin(), rest.begin() + record.bytes);
  if (record.word == Record::kMoreToCome) return;
  eager_.push_back({std::exchange(partialEager_, {}), record.number, record.word == Record::kEndsCall});
  callsHeld_ += eager_.back().endsCall ? 1 : 0;
}

void Inbox::popEager() {
  callsHeld_ -= eager_.front().endsCall ? 1 : 0;
  eager_.pop_front();
}

bool Inbox::postPayloads() {
  const uint64_t before = posted_;
  for (; posted_ != noticed_; ++posted_) {
    Arrival& next = arrival(posted_);
    if (next.record.kind != Record::Kind::kNotice) continue;
    if (payloadsInFlight_ == kPayloadsInFlight) break;
    next.request = line_.network.receive(line_.connection, next.buffer);
    if (next.request == nullptr) break;
    ++payloadsInFlight_;
  }
  return posted_ != before;
}

bool Inbox::hasLanded(Arrival& payload) {
  const std::optional<size_t> bytes = line_.network.test(payload.request);
  if (!bytes || payload.isFlushing) return bytes.has_value();
  requireSound(*bytes == payload.buffer.bytes);
  payload.isFlushing = payload.onGpu;
  payload.request = payload.onGpu ? line_.network.flush(line_.connection, payload.buffer) : nullptr;
  return payload.request == nullptr;
}

bool Inbox::land() {
  const uint64_t before = landed_;
  for (; landed_ != posted_; ++landed_) {
    Arrival& oldest = arrival(landed_);
    if (oldest.record.kind == Record::Kind::kNotice) {
      if (!hasLanded(oldest)) break;
      --payloadsInFlight_;
    } else if (oldest.record.kind == Record::Kind::kSignal) {
      trigger::note(&words_[oldest.record.word], oldest.record.number);
    } else {
      peerHasLeft_ = true;
    }
  }
  return landed_ != before;
}

}  // namespace braid::offload
