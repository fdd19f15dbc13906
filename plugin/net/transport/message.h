// Messages, and the buffers that they go to, as the comms and the transports share them.
#pragma once

#include <array>
#include <atomic>
#include <utility>

#include "common/clock.h"
#include "common/error.h"
#include "net/transport/memory.h"

namespace braid {

// A connection numbers its receive buffers in posting order. Buffer n occupies slot n % kMaxMessages.
using Sequence = uint64_t;

// The wire carries only the low half of a sequence.
constexpr Sequence widen(uint32_t low, Sequence near) {
  return near + static_cast<int32_t>(low - static_cast<uint32_t>(near));
}

// Clear to send: the receiver's description of one buffer.
struct Cts {
  uint64_t address = 0;
  uint32_t capacity = 0;
  int32_t tag = 0;
  CreditTerms credit;
  uint8_t keyed = 0;    // the routes that have keys
  uint8_t bounced = 0;  // those whose keys lead to a bounce buffer, so that the receiver must learn each slice's offset
  std::array<uint32_t, kMaxMainRoutes> keys{};
  uint8_t continues = 0;  // the next buffer belongs to the same receive
};
using CtsTable = std::array<Cts, kMaxMessages>;  // by slot

// Where an RDMA write goes: memory that the peer has registered, and posts no buffer for.
struct RemoteMemory {
  uint64_t address = 0;
  RouteMask keyed = 0;  // the routes that reach it in place
  std::array<uint32_t, kMaxMainRoutes> keys{};
};

// A message that has met its buffer, or a write.
struct Message {
  // A write has no buffer. It takes one of these numbers, which no buffer reaches, and they give it its slot.
  static constexpr Sequence kFirstWrite = Sequence{1} << 63;

  bool isWrite() const { return buffer >= kFirstWrite; }

  const std::byte* data = nullptr;
  const Memory* memory = nullptr;
  uint32_t size = 0;
  Sequence buffer = 0;
  Cts cts;
};

// The part of a message that travels on one lane. All but a message's last end on a multiple of kSliceAlignment.
struct Slice {
  Slice takeFront(uint32_t bytes) {
    length -= bytes;
    return {message, std::exchange(offset, offset + bytes), bytes, scheduled};
  }
  bool isLast() const { return offset + length == message->size; }

  Message* message = nullptr;
  uint32_t offset = 0;
  uint32_t length = 0;
  bool scheduled = false;   // it spends credit; the word is that of receiver-driven transports such as Homa
  bool backlogged = false;  // it joined a long queue, so the receiver need not hurry with its next CTS
  // The rest is for the TxQueue.
  bool timed = false;     // it has a `postedAt`, and the LaneBalancer counts it
  bool measured = false;  // the RateEstimator counts it too
  bool routine = false;   // it counts towards its rail's rest
  bool windowed = false;  // it counts against a window
  Time postedAt{};
};

// A message that leaves without a CTS. It belongs in the first empty buffer that has its tag and is not before
// `notBefore`.
struct EagerMessage {
  int32_t tag = 0;
  Sequence notBefore = 0;
  std::span<const std::byte> payload;
  bool mayBeLarge = false;  // it needs no credit, and no other tag would wait behind it
  bool routesAreAlike = false;
};

[[noreturn]] inline void throwOversized(size_t size, int tag, size_t capacity) {
  throw Error(Fault::kUsage,
              "a message of {} bytes (tag {}) met a buffer of {}; check that all ranks make the same calls, with the "
              "same sizes and NCCL settings",
              size, tag, capacity);
}

// A receiver's buffers. The RecvComm writes this, and its transports read it.
struct PostedBuffers {
  static constexpr uint64_t kClosed = UINT64_MAX;

  struct Slot {
    // A worker thread may read these two. While slices may land, the first holds the sequence above the capacity.
    std::atomic<uint64_t> sequenceAndCapacity{kClosed};
    std::atomic<uintptr_t> hostAddress{0};

    std::byte* data = nullptr;
    const Memory* memory = nullptr;  // null for an empty buffer, and once it is filled
    uint32_t capacity = 0;
    CreditTerms credit;
    bool continues = false;
    mutable bool claimed = false;  // by an eager message
    mutable RouteMask keyed = 0;   // as of its last CTS
  };

  bool isOpen(Sequence buffer) const {
    const uint64_t posted = slots[buffer % kMaxMessages].sequenceAndCapacity.load(std::memory_order_relaxed);
    return posted != kClosed && posted >> 32 == static_cast<uint32_t>(buffer);
  }

  // Of a buffer that is filled, the sender can lack only the tag, which it needs to match its eager messages.
  Cts ctsFor(Sequence buffer) const {
    Cts cts{.tag = tags[buffer % tags.size()]};
    const Slot& slot = slots[buffer % kMaxMessages];
    if (buffer < oldest || slot.memory == nullptr) return cts;
    slot.keyed = slot.memory->keyed.load(std::memory_order_acquire);
    cts.address = reinterpret_cast<uintptr_t>(slot.data);
    cts.capacity = slot.capacity;
    cts.credit = slot.credit;
    cts.continues = slot.continues ? 1 : 0;
    cts.bounced = slot.keyed & slot.memory->bounced;
    cts.keyed = slot.keyed;
    forEachBit(cts.keyed, [&](uint32_t route) { cts.keys[route] = slot.memory->remoteKeys[route]; });
    return cts;
  }

  Sequence oldest = 0;  // that is not filled
  Sequence next = 0;
  std::array<Slot, kMaxMessages> slots;
  std::array<int32_t, 2 * kMaxMessages> tags{};  // these outlast their slots
};

}  // namespace braid
