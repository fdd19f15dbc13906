// Put, get and signal among a group of ranks. NCCL's RMA table and the offload engine both stand on this.
//
// The offload engine is in another library, with a C++ runtime of its own. So the plugin exports this interface, and
// its errors are returned, not thrown.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "common/error.h"

namespace braid::rma {

using GroupHandle = std::array<std::byte, 128>;
// A window has one id on all ranks, and a size of its own on each. Ids rise, and are never used again.
using WindowId = uint32_t;
// Counts the operations towards one peer, from 1. Gets are counted apart.
using Ticket = uint64_t;

// A put of up to this size needs no round trip on TCP either. It takes two more copies, which up to here cost less.
inline constexpr size_t kMostInlineBytes = 64 << 10;

struct WindowMemory {
  enum Signals : uint8_t {
    kNoSignals,  // unless it is host memory
    kSignals,
    kSignalsNeverReset,  // nothing else writes them
  };

  std::byte* data = nullptr;
  size_t bytes = 0;
  bool onGpu = false;
  int dmaBuf = -1;  // valid only during the call
  uint64_t dmaBufOffset = 0;
  Signals signals = kNoSignals;
};

struct WindowAddress {
  WindowId window = 0;
  uint64_t offset = 0;
};

inline void requireWithin(WindowAddress place, uint64_t bytes, uint64_t size, int rank) {
  if (place.offset <= size && bytes <= size - place.offset) return;
  throw Error(Fault::kUsage, "{} bytes at {} lie outside window {}, which has {} on rank {}; mend the call", bytes,
              place.offset, place.window, size, rank);
}

// Puts have no order among themselves, unless they write the same bytes. A signal changes an aligned 64-bit word of the
// peer's exactly once, after all earlier puts and signals to that peer have landed.
struct Operation {
  enum Kind : uint8_t {
    kPut,
    kGet,
    kAdd,
    kSet,
    kSetAtOnce,  // in host memory, and without that wait
    kLeave,      // the last
  };

  Kind kind = kPut;
  WindowAddress to{};
  WindowAddress from{};
  uint64_t value = 0;    // of a signal; otherwise the bytes
  bool inOrder = false;  // a put that must land after all earlier ones
  bool confirm = false;  // the peer says at once when it has landed, where otherwise it might take its time
};

// The errors last as long as the group.
struct PeerStatus {
  Ticket posted = 0;
  Ticket sent = 0;  // their sources may be written again
  Ticket landed = 0;
  Ticket getsDone = 0;
  bool moved = false;    // in this call
  bool isIdle = true;    // it waits for nothing that it has begun
  bool hasBulk = false;  // large payloads are on the wire, and may need a processor
  bool hasLeft = false;  // it has said so, and all that it sent has landed
  bool isGone = false;   // it has closed or exited without that, and not in the middle of a put
  const Error* sendFailure = nullptr;
  const Error* receiveFailure = nullptr;
};

inline void check(const Error* failure) {
  if (failure != nullptr) throw Error(*failure);
}

// Threads may serve different peers at once, while one more adds and removes windows.
class OneSided {
 public:
  struct Destroy {
    void operator()(OneSided* group) const { group->destroy(); }
  };

  // All ranks get the same one.
  virtual const GroupHandle& handle() const = 0;
  // Takes each rank's handle. Call it until `missing` is no rank, but -1.
  virtual const Error* connect(std::span<const GroupHandle> handles, int rank, int& missing) noexcept = 0;

  // It waits for no peer. Their operations on the window wait for it.
  virtual const Error* addWindow(WindowId id, const WindowMemory& memory) noexcept = 0;
  // A peer whose transfers use it for another second is cut off. After that only a peer's later RDMA write could touch
  // it, and only if other registered memory has the same pages.
  virtual void removeWindow(WindowId id) noexcept = 0;

  // Never declines, and only queues. A bad one fails all that goes to this peer.
  virtual Ticket post(int peer, const Operation& operation) noexcept = 0;
  virtual PeerStatus progress(int peer) noexcept = 0;
  virtual PeerStatus status(int peer) noexcept = 0;

  // Ends all connections at once, and lets go of all windows.
  virtual void close() noexcept = 0;

 protected:
  ~OneSided() = default;
  virtual void destroy() noexcept = 0;
};
using OwnOneSided = std::unique_ptr<OneSided, OneSided::Destroy>;

// The plugin exports one under this name, which changes whenever anything in this file does.
inline constexpr const char* kOneSidedSymbol = "braidOneSided_v1";
struct OneSidedTable {
  // After the net table's init. Peers take these devices in turn. If it returns null, the log says why.
  OneSided* (*open)(const int* devices, size_t count);
};

}  // namespace braid::rma
