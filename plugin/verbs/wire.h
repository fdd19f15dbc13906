// What verbs lanes put on the wire beside the payload.
#pragma once

#include <arpa/inet.h>

#include <atomic>
#include <bit>
#include <cstring>

#include "lane/lanes.h"

namespace braid::verbs {

// The 32 bits of a write's immediate. They carry the length, because adaptive routing sends them in an empty write.
struct Immediate {
  enum Kind : uint32_t {
    kWhole = 0,   // a message of one slice; `value` is its length
    kPart = 1,    // one of several slices; `value` is its length
    kTotal = 2,   // no data; `value` is how many slices the message has
    kCredit = 3,  // no data; `value` is credit that the sender asks for, or that the receiver grants
  };

  static constexpr uint32_t kValueBits = 20;
  static constexpr uint32_t kMaxValue = (1U << kValueBits) - 1;
  static_assert(kMaxSliceBytes <= kMaxValue && kMaxCredit <= kMaxValue && kMaxMessages == 1U << 8);

  static Immediate decode(uint32_t networkOrder) {
    const uint32_t bits = ntohl(networkOrder);
    return {bits >> 30, bits & kMaxValue, bits >> kValueBits & 0xff, (bits >> 29 & 1) != 0, (bits >> 28 & 1) != 0};
  }
  uint32_t encode() const {
    return htonl(kind << 30 | uint32_t{queued} << 29 | uint32_t{paid} << 28 | slot << kValueBits | value);
  }

  uint32_t kind = kWhole;
  uint32_t value = 0;
  uint32_t slot = 0;
  bool queued = false;
  bool paid = false;
};

// One entry of the ring in the sender's memory, into which the receiver writes adverts. The seal covers the contents
// and the sequence, so the sender takes neither a half-written entry nor the previous lap's, however the NIC orders
// the bytes of a write.
class alignas(64) SealedAdvert {
 public:
  void store(Sequence buffer, const Advert& advert) {
    words_ = {advert.address, pack(advert.capacity, static_cast<uint32_t>(advert.tag)),
              pack(advert.routes | uint32_t{advert.crowd} << kCrowdShift, buffer + 1)};
    std::memcpy(&words_[kKeysWord], advert.keys.data(), sizeof advert.keys);
    words_.back() = sealOf(words_);
  }

  bool load(Sequence buffer, Advert& advert) {
    if (read(kSequenceWord) >> 32 != buffer + 1) return false;
    Words words;
    for (size_t i = 0; i < words.size(); ++i) words[i] = read(i);
    if (words.back() != sealOf(words)) return false;
    advert = {words[0], static_cast<uint32_t>(words[1]), static_cast<int32_t>(words[1] >> 32),
              static_cast<Crowd>(words[kSequenceWord] >> kCrowdShift),
              static_cast<RouteMask>(words[kSequenceWord] & kAllRoutes)};
    std::memcpy(advert.keys.data(), &words[kKeysWord], sizeof advert.keys);
    return true;
  }

 private:
  using Words = std::array<uint64_t, 8>;
  static constexpr size_t kSequenceWord = 2;
  static constexpr size_t kKeysWord = 3;
  static constexpr uint32_t kCrowdShift = 16;
  static_assert(sizeof(Advert::keys) == 4 * sizeof(uint64_t));

  static uint64_t pack(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

  static uint64_t sealOf(const Words& words) {
    uint64_t seal = 1;  // so that blank memory is not sealed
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
