// What travels on a connection of the offload engine.
//
// A packet is a run of records, and goes to a buffer that is always posted. Eager messages and small puts travel
// inside packets. Any other put begins with a request to send (RTS), upon which the target posts the very place in its
// window, and the payload is written there.
#pragma once

#include "collectives/offload/message.h"
#include "collectives/offload/pages.h"
#include "collectives/offload/windows.h"
#include "common/limits.h"
#include "common/persistent_tag.h"

namespace braid::offload {

inline constexpr int kPacketTag = kPersistentTag;
inline constexpr int kPayloadTag = 1;
inline constexpr size_t kPacketBytes = 16 << 10;  // the most that needs neither credit nor, on TCP, a CTS
inline constexpr size_t kPackets = 8;
inline constexpr size_t kPayloadsInFlight = 8;
inline constexpr size_t kQueuedPayloads = 64;
inline constexpr size_t kUnlandedRecords = 128;
// A connection opens only so many buffers after its oldest unfilled one, which is a packet's that the sender may never
// need. So the payloads that can be announced before that packet must all fit.
inline constexpr size_t kRtsInPacket = 16;
static_assert(kUnlandedRecords + (kPackets - 1) * kRtsInPacket + kPackets <= kMaxMessages);

struct WireRecord {
  enum class Kind : uint8_t {
    kInlinePut,  // its bytes follow, padded to a whole record
    kRts,
    kSignal,        // waits for all earlier payloads
    kPromptSignal,  // does not
    kEager,         // a part of an eager message, whose bytes follow. `number` counts the passes sent before it.
    kFin,           // waits for them, and is the last
  };

  // The `word` of an eager part.
  enum Ending : uint16_t { kMoreToCome, kEndsMessage, kEndsCall };

  static constexpr size_t padded(size_t bytes) { return (bytes + 15) / 16 * 16; }
  static WireRecord ofPut(Kind kind, WindowAddress to, size_t bytes) {
    return {kind, static_cast<uint8_t>(to.window), 0, static_cast<uint32_t>(bytes), to.offset};
  }

  Kind kind;
  uint8_t window;
  uint16_t word;
  uint32_t bytes;
  uint64_t number;  // a put's offset, or a signal's value
};
static_assert(sizeof(WireRecord) == 16);

// Up to here, two copies cost less than the round trip of an RTS and its CTS.
inline constexpr size_t kMostInlineBytes = 64 << 10;
static_assert(kMostEagerBytes <= kMostInlineBytes);

// One connection, with its ring of packet buffers.
struct PacketRing {
  PacketRing(const Mesh& mesh, void* ownConnection, PageAllocator& pages)
      : network(mesh.network()),
        connection(ownConnection),
        packets(pages.take(kPackets * kPacketBytes)),
        registration(network.registerMemory(connection, {packets, kPackets * kPacketBytes})) {}

  OffloadNetwork::Buffer packet(uint64_t number, size_t bytes = kPacketBytes) const {
    return {packets + number % kPackets * kPacketBytes, bytes, kPacketTag, registration};
  }

  OffloadNetwork& network;
  void* connection;
  std::byte* packets;
  void* registration;
};

}  // namespace braid::offload
