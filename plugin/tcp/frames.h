// What TCP streams carry after the handshake.
//
// A lane carries a SliceFrame and its payload for each slice, and a zero byte back when the slice is in place. Any
// other byte that comes back is so much credit. The handshake's stream carries an EagerFrame and its payload for each
// eager message, and ReportFrames back.
#pragma once

#include <bit>
#include <cstdint>

namespace braid::tcp {

static_assert(std::endian::native == std::endian::little);

struct SliceFrame {
  enum Kind : uint32_t { kFree = 0, kPaid = 1, kNoSlice = 2 };

  uint32_t buffer;
  uint32_t offset;
  uint32_t length;
  uint32_t total;
  uint32_t kind;
  uint32_t asks;     // for more credit
  uint32_t caution;  // the sender's level, after it has lost packets; otherwise 0
};

struct EagerFrame {
  int32_t tag;
  uint32_t notBefore;
  uint32_t length;
};

struct ReportFrame {
  enum Kind : uint32_t { kAdvert = 1, kEagerPlaced = 2 };

  uint32_t kind;
  uint32_t value;  // the buffer's capacity, or how many eager messages have ever been placed
  int32_t tag;
  uint32_t crowd;
};

}  // namespace braid::tcp
