// What the two ends tell each other about their routes. A note fits 28 bits, so any open route can carry it.
#pragma once

#include <cstdint>

#include "common/limits.h"

namespace braid {

// A route's lanes are of one generation, from the opening of the first until the fence.
using Generation = uint32_t;

// Why a route is given up.
enum class Cause : uint8_t {
  kLinkDown,  // its rail reports so
  kSilence,   // nothing at all is acknowledged on it
  kLane,      // one lane has failed or is stuck, though the route may be well
  kChoice,    // another connection has found it down, or it is no longer needed
};

struct Note {
  enum Kind : uint32_t {
    kPing,       // it only wants the transport's acknowledgement
    kFence,      // to the receiver: the sender has stopped this generation, for the Cause in `value`
    kReport,     // the answer, for each lane: so has the receiver, and `value` slices have ever arrived
    kComplaint,  // to the sender: this generation is not working, for the Cause in `value`
    kGoodbye,    // to the sender: the receiver is closing, and all buffers before `serial` are filled
  };

  // Serials and counts travel modulo these.
  static constexpr uint32_t kSerials = 1 << 11;
  static constexpr uint32_t kValues = 1 << 7;
  static_assert(kMaxRoutes <= 1 << 4 && kMaxLanesPerRoute == 1 << 3 && kMaxSlicesPerLane < kValues);

  static Note decode(uint32_t bits) {
    return {static_cast<Kind>(bits >> 25 & 7), bits >> 21 & 15, (bits >> 10) % kSerials, bits % kValues, bits >> 7 & 7};
  }
  uint32_t encode() const { return kind << 25 | route << 21 | serial % kSerials << 10 | lane << 7 | value % kValues; }

  bool concerns(Generation generation) const { return (serial - generation) % kSerials == 0; }
  Cause cause() const { return static_cast<Cause>(value % 4); }

  Kind kind = kPing;
  uint32_t route = 0;
  uint32_t serial = 0;  // the route's generation
  uint32_t value = 0;
  uint32_t lane = 0;
};

}  // namespace braid
