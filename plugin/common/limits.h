// The sizes that both ends of a connection rely on. Changing one changes the protocol version.
#pragma once

#include <cstddef>
#include <cstdint>

namespace braid {

inline constexpr uint16_t kProtocolVersion = 6;

// NCCL's promise: 32 receives on a connection, of 8 buffers each.
inline constexpr uint32_t kMaxReceives = 32;
inline constexpr uint32_t kMaxBuffersPerReceive = 8;
inline constexpr uint32_t kMaxMessages = kMaxReceives * kMaxBuffersPerReceive;

// `test` reports sizes as int.
inline constexpr size_t kMaxMessageBytes = INT32_MAX;

// A connection has main routes of one kind. If those are RDMA, TCP routes of last resort follow them.
inline constexpr uint32_t kMaxMainRoutes = 8;
inline constexpr uint32_t kMaxLastResortRoutes = 2;
inline constexpr uint32_t kMaxRoutes = kMaxMainRoutes + kMaxLastResortRoutes;
inline constexpr uint32_t kMaxLanesPerRoute = 8;
inline constexpr uint32_t kMaxLanes = kMaxMainRoutes * kMaxLanesPerRoute;
// The place, after a route's lanes, of what it has beside them: TCP's express stream, or the queue pair for flushes.
inline constexpr uint32_t kSidePlace = kMaxLanesPerRoute;
inline constexpr uint32_t kMaxSlicesPerLane = 64;
inline constexpr uint32_t kMaxBatch = 32;

// An LL128 line must not be cut.
inline constexpr uint32_t kSliceAlignment = 128;
inline constexpr uint32_t kMaxSliceBytes = 512 << 10;

// A sender asks for credit, and spends it, in whole units. A message up to kMaxFreeBytes needs none.
using Credit = uint32_t;
inline constexpr uint32_t kCreditBytes = 1 << 10;
inline constexpr uint32_t kMaxFreeBytes = 16 << 10;
inline constexpr Credit kMaxCredit = kMaxSlicesPerLane * (kMaxSliceBytes / kCreditBytes);  // asked for, on one route
constexpr Credit creditFor(uint32_t bytes) { return (bytes + kCreditBytes - 1) / kCreditBytes; }

// How many connections are busy on a rail. Where processes share the rail, each counts its own for all of them.
using Crowd = uint16_t;
inline constexpr Crowd kUngated = 0;  // a small buffer, or groups are off
inline constexpr Crowd kPrepaid = 1;
inline constexpr Crowd kCongested = UINT16_MAX - 1;  // always ask, and spray
inline constexpr Crowd kAlwaysAsk = UINT16_MAX;

// Eager messages leave before their buffer is advertised. The large ones do so only where that is cheaper.
inline constexpr uint32_t kMaxEagerBytes = 16 << 10;
inline constexpr uint32_t kMaxLargeEagerBytes = 32 << 10;
inline constexpr uint32_t kEagerWindowMessages = 16;
inline constexpr uint32_t kEagerWindowBytes = 256 << 10;

}  // namespace braid
