// What TCP streams carry after the handshake.
//
// A lane carries a SliceFrame and its payload for each slice, and marks back. The express stream carries an EagerFrame
// and its payload for each eager message, and ReportFrames back. Those are numbered, so that a new stream can repeat
// what its predecessor may have lost.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>

namespace braid::tcp {

static_assert(std::endian::native == std::endian::little);

struct SliceFrame {
  enum Kind : uint32_t { kFree = 0, kPaid = 1, kNoSlice = 2, kNote = 3 };

  uint32_t buffer;  // or the note
  uint32_t offset;
  uint32_t length;
  uint32_t last;
  uint32_t kind;
  uint32_t asks;     // for more credit
  uint32_t caution;  // the sender's level, after it has lost packets; otherwise 0
};

// Single bytes, since two threads write them. A note that the kernel took only in part is sent again from its start.
struct Mark {
  static constexpr uint8_t kSliceInPlace = 0;
  static constexpr uint8_t kMostCredit = 0x7f;  // from 1 up to this, so much credit
  static constexpr uint8_t kNoteStart = 0xc0;   // and the first bits of a note
  static constexpr uint8_t kNoteRest = 0x80;
  static constexpr uint32_t kNoteBits = 6;
  static constexpr uint32_t kNoteMarks = 5;
};

struct EagerFrame {
  enum Kind : uint32_t {
    kMessage = 0,
    kMessageOfMany = 1,  // more like it are expected, so adverts can wait
    kSlicesFollow = 2,   // no message: they can wait no longer
  };

  int32_t tag;
  uint32_t notBefore;
  uint32_t length;
  uint32_t number;
  uint32_t kind;
};

struct ReportFrame {
  enum Kind : uint16_t { kAdvert = 1, kEagerPlaced = 2 };

  uint16_t kind;
  uint16_t crowd;
  uint32_t number;  // of the buffer, or how many eager messages have ever been placed
  uint32_t capacity;
  int32_t tag;
};

static_assert(sizeof(SliceFrame) == 28 && sizeof(EagerFrame) == 20 && sizeof(ReportFrame) == 16,
              "a new layout needs a new kProtocolVersion");

template <typename Frame>
std::span<const std::byte> bytesOf(const Frame& frame) {
  return std::as_bytes(std::span(&frame, 1));
}

// False if there is no whole frame yet.
template <typename Frame>
bool peek(std::span<const std::byte> bytes, Frame& frame) {
  if (bytes.size() < sizeof frame) return false;
  std::memcpy(&frame, bytes.data(), sizeof frame);
  return true;
}

}  // namespace braid::tcp
