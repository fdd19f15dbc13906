// What verbs lanes put on the wire beside the payload.
#pragma once

#include <arpa/inet.h>

#include <atomic>
#include <bit>
#include <cstring>

#include "lane/lanes.h"

namespace braid::verbs {

// The 32 bits of a write's immediate: two for its kind, and a body.
struct Immediate {
  enum Kind : uint32_t {
    // A slice: whether it was queued and is paid for, its slot, and its length, since adaptive routing sends the
    // immediate in an empty write.
    kWhole = 0,  // the only one of its message
    kPart = 1,
    kPosition = 2,  // of the lane's next slice: whether it is the last, and its offset in lines
    kControl = 3,   // whether it is a note, and that note; or credit that is asked for or granted
  };

  static constexpr uint32_t kBodyBits = 30;
  static constexpr uint32_t kFlag = bit(29);
  static constexpr uint32_t kPaid = bit(28);
  static constexpr uint32_t kLengthBits = 20;
  static_assert(kMaxSliceBytes < bit(kLengthBits) && kMaxMessages == bit(8));

  static bool isWhole(const Slice& slice) { return slice.last && slice.offset == 0; }
  static bool needsPosition(const Slice& slice) { return (slice.last || slice.staged) && !isWhole(slice); }

  static Immediate ofSlice(const Slice& slice) {
    const uint32_t flags = (slice.queued ? kFlag : 0) | (slice.paid ? kPaid : 0);
    return {isWhole(slice) ? kWhole : kPart, flags | slice.buffer % kMaxMessages << kLengthBits | slice.length};
  }
  static Immediate ofPosition(const Slice& slice) {
    return {kPosition, (slice.last ? kFlag : 0) | slice.offset / kSliceAlignment};
  }
  static Immediate ofCredit(Credit credit) { return {kControl, credit}; }
  static Immediate ofNote(Note note) { return {kControl, kFlag | note.encode()}; }

  static Immediate decode(uint32_t networkOrder) {
    const uint32_t bits = ntohl(networkOrder);
    return {static_cast<Kind>(bits >> kBodyBits), bits % bit(kBodyBits)};
  }
  uint32_t encode() const { return htonl(kind << kBodyBits | body); }

  // Where a slice belongs, as far as that is known.
  struct Position {
    uint32_t offset = Arrival::kUnknown;
    bool last = false;
  };

  Position position() const { return {body % kFlag * kSliceAlignment, (body & kFlag) != 0}; }
  Arrival arrival(Position ahead) const {
    return {.slot = (body >> kLengthBits) % kMaxMessages,
            .offset = kind == kWhole ? 0 : ahead.offset,
            .length = body % bit(kLengthBits),
            .last = kind == kWhole || ahead.last,
            .queued = (body & kFlag) != 0,
            .paid = (body & kPaid) != 0};
  }
  bool isNote() const { return kind == kControl && (body & kFlag) != 0; }
  Note note() const { return Note::decode(body % kFlag); }
  Credit credit() const { return body; }

  Kind kind = kWhole;
  uint32_t body = 0;
};

// One entry of the ring in the sender's memory, into which the receiver writes adverts. The seal covers the contents
// and the sequence, so the sender takes neither a half-written entry nor the previous lap's, however the NIC orders
// the bytes of a write.
class alignas(64) SealedAdvert {
 public:
  void store(Sequence buffer, const Advert& advert) {
    Words words{
        advert.address, pack(advert.capacity, static_cast<uint32_t>(advert.tag)),
        pack(advert.routes | (advert.staged ? kStaged : 0) | uint32_t{advert.crowd} << kCrowdShift, buffer + 1)};
    std::memcpy(&words[kKeysWord], advert.keys.data(), sizeof advert.keys);
    words.back() = sealOf(words);
    words_ = words;
  }

  bool load(Sequence buffer, Advert& advert) {
    if (read(kSequenceWord) >> 32 != buffer + 1) return false;
    Words words;
#pragma GCC unroll 8
    for (size_t i = 0; i < words.size(); ++i) words[i] = read(i);
    if (words.back() != sealOf(words) || words[kSequenceWord] >> 32 != buffer + 1) return false;
    advert = {.address = words[0],
              .capacity = static_cast<uint32_t>(words[1]),
              .tag = static_cast<int32_t>(words[1] >> 32),
              .crowd = static_cast<Crowd>(words[kSequenceWord] >> kCrowdShift),
              .staged = (words[kSequenceWord] & kStaged) != 0,
              .routes = static_cast<RouteMask>(words[kSequenceWord] & kAllRoutes)};
    std::memcpy(advert.keys.data(), &words[kKeysWord], sizeof advert.keys);
    return true;
  }

 private:
  using Words = std::array<uint64_t, 8>;
  static constexpr size_t kSequenceWord = 2;
  static constexpr size_t kKeysWord = 3;
  static constexpr uint32_t kStaged = bit(15);
  static constexpr uint32_t kCrowdShift = 16;
  static_assert(sizeof(Advert::keys) == 4 * sizeof(uint64_t));

  static uint64_t pack(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

  static uint64_t sealOf(const Words& words) {
    uint64_t seal = 1;  // so that blank memory is not sealed
#pragma GCC unroll 8
    for (size_t i = 0; i + 1 < words.size(); ++i) seal = std::rotl((seal ^ words[i]) * 0x9e3779b97f4a7c15, 29);
    return seal;
  }

  uint64_t read(size_t index) { return std::atomic_ref(words_[index]).load(std::memory_order_acquire); }

  Words words_{};
};

struct AdvertRing {
  std::array<SealedAdvert, kMaxMessages> entries;
};

}  // namespace braid::verbs
