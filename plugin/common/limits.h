// The sizes that both ends of a connection rely on. Changing one changes the protocol version.
#pragma once

#include <cstddef>
#include <cstdint>

namespace braid {

inline constexpr uint16_t kProtocolVersion = 13;

// NCCL's promise: 32 receives on a connection, of 8 buffers each.
inline constexpr uint32_t kMaxReceives = 32;
inline constexpr uint32_t kMaxBuffersPerReceive = 8;
inline constexpr uint32_t kMaxMessages = kMaxReceives * kMaxBuffersPerReceive;

// `test` reports sizes as int.
inline constexpr size_t kMaxMessageBytes = INT32_MAX;

// A connection has main routes of one kind. If those are RDMA, TCP fallback routes follow them.
inline constexpr uint32_t kMaxMainRoutes = 8;
inline constexpr uint32_t kMaxFallbackRoutes = 2;
inline constexpr uint32_t kMaxRoutes = kMaxMainRoutes + kMaxFallbackRoutes;
inline constexpr uint32_t kMaxLanesPerRoute = 8;
inline constexpr uint32_t kMaxLanes = kMaxMainRoutes * kMaxLanesPerRoute;
// The index of the lane that carries TCP's control channel, and no slices.
inline constexpr uint32_t kControlLane = kMaxLanesPerRoute;
inline constexpr uint32_t kMaxSlicesPerLane = 64;
inline constexpr uint32_t kMaxBatch = 32;

// An LL128 line must not be cut.
inline constexpr uint32_t kSliceAlignment = 128;
inline constexpr uint32_t kMaxSliceBytes = 512 << 10;

// A sender asks for credit, and spends it, in whole units. A message up to kMaxUnscheduledBytes needs none.
using Credit = uint32_t;
inline constexpr uint32_t kCreditBytes = 1 << 10;
inline constexpr uint32_t kMaxUnscheduledBytes = 16 << 10;
inline constexpr Credit kMaxCredit = kMaxSlicesPerLane * (kMaxSliceBytes / kCreditBytes);  // asked for, on one route
constexpr Credit creditFor(uint32_t bytes) { return (bytes + kCreditBytes - 1) / kCreditBytes; }

// Whether a sender must ask for credit to fill a buffer.
struct CreditTerms {
  enum Mode : uint16_t {
    kUnscheduled,  // no: the buffer is small, or groups are off
    kPregranted,   // no: the receiver has set room aside for it
    kByFanIn,      // only if the sender's rail serves fewer connections than the receiver's
    kAlwaysAsk,
    kCongested,  // always, and the sender sprays
  };
  bool mayNeedCredit() const { return mode > kPregranted; }

  static constexpr uint32_t kMostFanIn = (1 << 13) - 1;

  Mode mode : 3 = kUnscheduled;
  // The connections that the rail hears from. Where processes share it, each counts its own for all of them.
  uint16_t fanIn : 13 = 0;
};

// Eager messages leave without a CTS. The large ones do so only where that is cheaper.
inline constexpr uint32_t kMaxEagerBytes = 16 << 10;
inline constexpr uint32_t kMaxLargeEagerBytes = 1 << 20;
inline constexpr uint32_t kEagerWindowMessages = 16;

}  // namespace braid
