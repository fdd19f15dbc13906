// What one-sided traffic puts on a connection.
//
// Records travel in batches, for which the target always has buffers posted. A batch is an ordinary message, so each
// record comes once and in order, whatever happens to the routes. A put is cut into pieces, and a piece is one of:
//
//   a write   an RDMA write straight into the window, beside its record
//   inline    a few bytes that follow their record
//   a chunk   a message of its own, for which the target posts the window or a pinned slot when it reads the record
#pragma once

#include "common/one_sided.h"
#include "net/transport/message.h"

namespace braid::rma {

inline constexpr size_t kBatchBytes = kMaxEagerBytes;  // the most that needs neither credit nor, on TCP, a CTS
inline constexpr size_t kBatches = 8;
inline constexpr size_t kChunkBytes = 512 << 10;
inline constexpr size_t kChunksInFlight = 8;
// Pieces that are not known to have landed. So a write's number, modulo this, tells it from all others.
inline constexpr size_t kPiecesInFlight = kMaxMessages;

// A connection opens only so many buffers after its oldest unfilled one, which is a batch's that may never be needed.
static_assert((kBatches + 1) * (kChunksInFlight + 1) + kBatches <= kMaxMessages);

struct Record {
  enum Kind : uint8_t {
    // These are pieces, which are numbered and land in order.
    kWrite,
    kInline,  // its bytes follow
    kChunk,
    kEmpty,
    kGet,  // where to put the bytes follows
    kAdd,
    kSet,
    kSetAtOnce,
    kLeave,
    // These are not.
    kLanded,   // starts each batch: so many of the receiver's pieces have
    kAsk,      // for such a report, once all so far have landed
    kRewrite,  // the write whose number is `offset` has brought only so many bytes, and comes again as a chunk
    kWindow,   // a RemoteWindow follows
    kWindowGone,
  };
  enum Flags : uint8_t { kConfirm = 1, kEndsGet = 2 };

  static constexpr size_t padded(size_t bytes) { return (bytes + 7) / 8 * 8; }

  Kind kind = kEmpty;
  uint8_t flags = 0;
  uint16_t unused = 0;
  WindowId window = 0;
  uint64_t offset = 0;
  uint64_t value = 0;  // of a signal; otherwise a count or the bytes
};
static_assert(sizeof(Record) == 24);

// What a target tells its peers of a window.
struct RemoteWindow {
  uint64_t bytes = 0;
  uint64_t address = 0;
  uint32_t keyed = 0;
  uint32_t takesInline = 0;
  std::array<uint32_t, kMaxMainRoutes> keys{};
};
static_assert(std::has_unique_object_representations_v<RemoteWindow>);

}  // namespace braid::rma
