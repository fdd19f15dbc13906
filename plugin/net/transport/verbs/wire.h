// What the verbs transport puts on the wire beside the payload.
#pragma once

#include <arpa/inet.h>

#include <bit>
#include <cstring>

#include "net/transport/transport.h"

namespace braid::verbs {

// The 32 bits of a write's immediate: two for its kind, and a body.
struct Immediate {
  enum Kind : uint32_t {
    // A slice: whether it was backlogged and is scheduled, its slot, and its length, since adaptive routing sends the
    // immediate in an empty write.
    kWhole = 0,  // the only one of its message
    kPart = 1,
    kPosition = 2,  // of the lane's next slice: whether it is the last, and its offset in units of kSliceAlignment
    kOther = 3,     // a control message if the flag is set, a write's slice if kOfWrite is, and otherwise credit
  };
  static constexpr uint32_t kBodyBits = 30;
  static constexpr uint32_t kFlag = bit(29);
  static constexpr uint32_t kScheduled = bit(28);
  static constexpr uint32_t kOfWrite = bit(28);
  static constexpr uint32_t kLengthBits = 20;
  static_assert(kMaxSliceBytes < bit(kLengthBits) && kMaxMessages == bit(8));

  static bool isWhole(const Slice& slice) { return slice.length == slice.message->size; }
  static bool needsPosition(const Slice& slice) {
    return !isWhole(slice) && (slice.isLast() || slice.message->cts.bounced != 0) && !slice.message->isWrite();
  }
  static Immediate ofSlice(const Slice& slice) {
    const uint32_t flags = (slice.backlogged ? kFlag : 0) | (slice.scheduled ? kScheduled : 0);
    const uint32_t slot = slice.message->buffer % kMaxMessages;
    if (slice.message->isWrite()) return {kOther, kOfWrite | slot << kLengthBits | slice.length};
    return {isWhole(slice) ? kWhole : kPart, flags | slot << kLengthBits | slice.length};
  }
  static Immediate ofPosition(const Slice& slice) {
    return {kPosition, (slice.isLast() ? kFlag : 0) | slice.offset / kSliceAlignment};
  }
  static Immediate ofCredit(Credit credit) { return {kOther, credit}; }
  static Immediate ofControl(ControlMessage message) { return {kOther, kFlag | message.encode()}; }

  static Immediate decode(uint32_t networkOrder) {
    const uint32_t bits = ntohl(networkOrder);
    return {static_cast<Kind>(bits >> kBodyBits), bits % bit(kBodyBits)};
  }
  uint32_t encode() const { return htonl(kind << kBodyBits | body); }

  bool flag() const { return (body & kFlag) != 0; }
  bool isOfWrite() const { return kind == kOther && (body & (kFlag | kOfWrite)) == kOfWrite; }
  uint32_t offset() const { return body % kFlag * kSliceAlignment; }
  uint32_t slot() const { return (body >> kLengthBits) % kMaxMessages; }
  uint32_t length() const { return body % bit(kLengthBits); }

  Kind kind = kWhole;
  uint32_t body = 0;
};

// One entry of a ring in the sender's memory, into which the receiver writes. The checksum covers the contents and the
// whole sequence, so the sender takes neither a half-written entry nor an old one, however the NIC orders the bytes of
// a write.
class alignas(64) CtsEntry {
 public:
  void store(Sequence buffer, const Cts& cts) {
    Words words;
    std::memcpy(words.data(), &cts, sizeof cts);
    words[kSequenceWord] = words[kSequenceWord] % kSequenceUnit + (buffer + 1) * kSequenceUnit;
    words.back() = checksum(buffer, words);
    words_ = words;
  }

  bool load(Sequence buffer, Cts& cts) {
    if (read(kSequenceWord) - (buffer + 1) * kSequenceUnit >= kSequenceUnit) return false;
    Words words;
#pragma GCC unroll 8
    for (size_t i = 0; i < words.size(); ++i) words[i] = read(i);
    if (words.back() != checksum(buffer, words)) return false;
    std::memcpy(static_cast<void*>(&cts), words.data(), sizeof cts);
    return true;
  }

 private:
  using Words = std::array<uint64_t, 8>;
  // The sequence's low bits lie where a Cts has its padding. They spare a poll the checksum, which covers all of it.
  static constexpr size_t kSequenceWord = 6;
  static constexpr uint64_t kSequenceUnit = uint64_t{1} << 40;
  static_assert(sizeof(Cts) == 56 && offsetof(Cts, continues) == 52);

  static uint64_t checksum(Sequence buffer, const Words& words) {
    uint64_t sum = ~buffer;  // so that blank memory fails
#pragma GCC unroll 8
    for (size_t i = 0; i + 1 < words.size(); ++i) sum = std::rotl((sum ^ words[i]) * 0x9e3779b97f4a7c15, 29);
    return sum;
  }

  uint64_t read(size_t index) { return std::atomic_ref(words_[index]).load(std::memory_order_acquire); }

  Words words_{};
};

using CtsRing = std::array<CtsEntry, kMaxMessages>;

}  // namespace braid::verbs
