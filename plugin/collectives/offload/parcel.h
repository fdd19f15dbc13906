// What travels on a connection of the offload engine.
//
// A parcel is a run of records, and goes to a buffer that is always posted. Eager messages and small puts travel
// inside parcels. Any other put sends a notice, upon which the target posts the very place in its window, and the
// payload is written there.
#pragma once

#include "collectives/offload/message.h"
#include "collectives/offload/pages.h"
#include "collectives/offload/windows.h"
#include "common/limits.h"
#include "common/standing_tag.h"

namespace braid::offload {

inline constexpr int kParcelTag = kStandingTag;
inline constexpr int kPayloadTag = 1;
inline constexpr size_t kParcelBytes = 16 << 10;  // the most that needs neither credit nor, on TCP, an advert
inline constexpr size_t kParcels = 8;
inline constexpr size_t kPayloadsInFlight = 8;
inline constexpr size_t kQueuedPayloads = 64;
inline constexpr size_t kUnlandedRecords = 128;
// A connection opens only so many buffers after its oldest unfilled one, which is a parcel's that the sender may never
// need. So the payloads that can be announced before that parcel must all fit.
inline constexpr size_t kNoticesInParcel = 16;
static_assert(kUnlandedRecords + (kParcels - 1) * kNoticesInParcel + kParcels <= kMaxMessages);

struct Record {
  enum class Kind : uint8_t {
    kInlinePut,  // its bytes follow, padded to a whole record
    kNotice,
    kSignal,        // waits for all earlier payloads
    kPromptSignal,  // does not
    kEager,         // a part of an eager message, whose bytes follow. `number` counts the passes sent before it.
    kGoodbye,       // waits for them, and is the last
  };

  // The `word` of an eager part.
  enum Ending : uint16_t { kMoreToCome, kEndsMessage, kEndsCall };

  static constexpr size_t padded(size_t bytes) { return (bytes + 15) / 16 * 16; }
  static Record ofPut(Kind kind, Place to, size_t bytes) {
    return {kind, static_cast<uint8_t>(to.window), 0, static_cast<uint32_t>(bytes), to.offset};
  }

  Kind kind;
  uint8_t window;
  uint16_t word;
  uint32_t bytes;
  uint64_t number;  // a put's offset, or a signal's value
};
static_assert(sizeof(Record) == 16);

// Up to here, two copies cost less than the round trip of a notice and its advert.
inline constexpr size_t kMostInlineBytes = 64 << 10;
static_assert(kMostEagerBytes <= kMostInlineBytes);

// One connection, with its ring of parcel buffers.
struct Line {
  Line(const Mesh& mesh, void* ownConnection, Pages& pages)
      : network(mesh.network()),
        connection(ownConnection),
        parcels(pages.take(kParcels * kParcelBytes)),
        registration(network.registerMemory(connection, {parcels, kParcels * kParcelBytes})) {}

  Network::Buffer parcel(uint64_t number, size_t bytes = kParcelBytes) const {
    return {parcels + number % kParcels * kParcelBytes, bytes, kParcelTag, registration};
  }

  Network& network;
  void* connection;
  std::byte* parcels;
  void* registration;
};

}  // namespace braid::offload
