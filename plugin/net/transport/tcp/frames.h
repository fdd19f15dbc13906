// What TCP streams carry after the handshake.
//
// A lane carries a SliceFrame and its payload for each slice, and AckBytes back. The control channel carries a
// StreamStart, then an EagerFrame and its payload for each eager message, and CtsFrames back.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>

#include "common/limits.h"

namespace braid::tcp {

static_assert(std::endian::native == std::endian::little);

struct SliceFrame {
  enum Kind : uint32_t { kUnscheduled = 0, kScheduled = 1, kNoSlice = 2, kControl = 3 };

  uint32_t buffer;  // or the control message
  uint32_t offset;
  uint32_t length;
  uint32_t last;
  uint32_t kind;
  uint32_t asks;  // for more credit
};

// These are single bytes, since two threads write them. A control message that the kernel took only in part is sent
// again from its start.
struct AckByte {
  static constexpr uint8_t kSliceInPlace = 0;
  static constexpr uint8_t kMostCredit = 0x7f;    // from 1 up to this, so much credit
  static constexpr uint8_t kControlStart = 0xc0;  // and the first bits of a control message
  static constexpr uint8_t kControlRest = 0x80;
  static constexpr uint32_t kControlBits = 6;
  static constexpr uint32_t kControlBytes = 5;
};

// Where this socket takes up the stream of eager messages.
struct StreamStart {
  // So many of the bytes that follow may be of messages whose sends are complete.
  static constexpr uint64_t kMostRetained = 256 << 10;

  uint64_t offset;
};

struct EagerFrame {
  // Copying a payload of up to this size costs less than the system call that would save the copy.
  static constexpr uint32_t kCheapToCopy = 8 << 10;

  enum Kind : uint32_t {
    kMessage = 0,
    kMessageOfMany = 1,  // more like it are expected, so CTS messages can wait
    kSlicesFollow = 2,   // no message: they can wait no longer
  };

  int32_t tag;
  uint32_t notBefore;
  uint32_t length;
  uint32_t kind;
};

struct CtsFrame {
  enum Kind : uint16_t { kCts = 1, kEagerPlaced = 2 };

  uint16_t kind;
  CreditTerms credit;
  uint32_t number;  // of the buffer, or how many eager messages have ever been placed
  uint32_t capacity;
  int32_t tag;
};

static_assert(sizeof(SliceFrame) == 24 && sizeof(EagerFrame) == 16 && sizeof(CtsFrame) == 16,
              "a new layout needs a new kProtocolVersion");

template <typename Frame>
std::span<const std::byte> bytesOf(const Frame& frame) {
  return std::as_bytes(std::span(&frame, 1));
}

// Returns false if there is no whole frame yet.
template <typename Frame>
bool peek(std::span<const std::byte> bytes, Frame& frame) {
  if (bytes.size() < sizeof frame) return false;
  std::memcpy(&frame, bytes.data(), sizeof frame);
  return true;
}

}  // namespace braid::tcp
