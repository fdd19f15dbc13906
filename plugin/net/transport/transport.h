#pragma once

#include <span>
#include <vector>

#include "net/transport/events.h"
#include "net/transport/message.h"
#include "net/transport/path_kind.h"

namespace braid {

enum class End { kSender, kReceiver };

// What a poll has found.
struct Completion {
  enum Kind : uint8_t {
    kDelivered,  // the lane's oldest `count` slices are in the peer's memory
    kArrived,    // `count` bytes are in the slot `buffer`
    kWritten,    // `count` bytes of the write with the slot `buffer` are in place
    kEager,      // a whole message of `count` bytes is in the slot `buffer`
    kCredit,     // the receiver has granted `count`, or the sender has asked for it
    kFlushed,    // the route's oldest flush has ended
    // The RouteManager adds these two, behind the last completions of the lanes that it has stopped.
    kRouteClosed,
    kRouteOpened,
  };
  static constexpr uint32_t kUnknownOffset = UINT32_MAX;

  Kind kind = kDelivered;
  uint8_t route = 0;
  uint8_t lane = 0;
  // These three are as in the Slice.
  bool last = false;
  bool scheduled = false;
  bool backlogged = false;
  uint32_t count = 0;
  uint32_t buffer = 0;
  uint32_t offset = kUnknownOffset;  // known if it is `last`, or went to a bounce buffer
};
using Completions = std::vector<Completion>;

// What the peer's NIC or kernel has acknowledged. That goes on while the peer's process is busy or stopped.
struct AckProgress {
  struct OfLane {
    uint32_t acknowledged = 0;  // changes whenever more is
    bool waiting = false;
    Duration longestRtt{};  // the mean and four deviations, as in TCP's timeout; 0 if the transport does not measure it
  };
  std::array<OfLane, kControlLane + 1> lanes;
  uint32_t fromPeer = 0;     // changes with any lane's count, except by a flush, which this host's own NIC answers
  bool peerHasAcks = false;  // the peer is known to have every acknowledgement of this end's
};

struct EagerProgress {
  uint32_t unfinished = 0;  // the latest so many messages still need their buffers
  bool isWritten = true;    // the kernel has all that the peer may lack
};

// How a connection's control stream has ended.
enum class Hangup {
  kNone,
  kReset,  // which a quiesce, a firewall or the peer's death may each have done
  kClosed,
};

// One end of one route. It moves slices one way and CTS messages the other, and control messages both ways.
//
// A comm calls its transports from one thread at a time, and no call waits for the peer. A lane that fails says so in
// the connection's EventQueue. What throws is beyond repair, such as a peer that breaks the protocol, and only halt()
// follows then.
class Transport {
 public:
  struct Traits {
    uint32_t maxSliceBytes = kMaxSliceBytes;
    Duration sliceCost{};         // what one more slice must save to be worth it
    uint32_t batch = 1;           // the longest post list
    uint32_t eagerBytes = 0;      // 0 if every message waits for its CTS
    bool lanesShareWire = false;  // one lane alone can fill the route
    bool acksWholePosts = false;  // nothing is heard of a post list until all of it is delivered
    bool needsLink = false;       // it stops with its rail's link, even towards this same host
    bool takesWrites = false;     // the NIC can place a slice with no buffer posted
    bool outlivesExit = false;    // for stock NCCL, the kernel goes on sending after the process has gone
    bool hasControlLane = false;  // CTS messages need a lane of their own, which all such routes of a connection share
  };

  Transport(uint32_t route, const Traits& itsTraits) : traits(itsTraits), route_(route) {}
  virtual ~Transport() = default;

  // Lanes. A new one replaces any that has its index. Both calls report what the old lanes had completed.
  virtual void attach(const LaneId& id, std::unique_ptr<Lane> lane, Completions& completions) = 0;
  // After this the route reads and writes no memory, and arrivals() stands still until it has new lanes.
  virtual void quiesce(Completions& completions) = 0;
  // Does the same for good, and ends the lanes in good order.
  virtual void halt() = 0;

  // Slices. A lane holds kMaxSlicesPerLane and delivers them in order. They also need room in what the route shares
  // with other connections.
  virtual bool hasRoom() const = 0;
  virtual void post(uint32_t lane, std::span<const Slice> slices) = 0;
  virtual void poll(Completions& completions) = 0;
  // A poll passes over what another thread is at work on. This waits for that thread, so the next misses nothing.
  virtual void catchUp() = 0;
  // Starts to make what has arrived visible to the GPU. Returns false if nothing needs that.
  virtual bool flush(const std::byte* data, const Memory& memory) = 0;
  // The slices that have come whole on a lane, through all generations, modulo 256.
  uint8_t arrivals(uint32_t lane) const { return arrivals_[lane]; }

  // Control messages and credit take the first lane. What these two have not sent, the caller offers again later.
  virtual bool sendControl(ControlMessage message) = 0;
  virtual Credit sendCredit(Credit credit) = 0;

  // The receiver sends the CTS of its posted buffers from `first` on, and learns the first that is still to be sent.
  // Unless they are `urgent`, the transport may hold them until its next poll, or for as long as it expects eager
  // messages.
  virtual Sequence sendCts(Sequence first, bool urgent) = 0;
  // The sender stores those from `next` to at most `limit`, and learns the first that it still lacks.
  virtual Sequence receiveCts(Sequence next, Sequence limit, CtsTable& table) = 0;
  // Picks up the keys that a buffer has gained since its CTS was received.
  virtual void updateCts(Sequence buffer, Cts& cts) = 0;
  // Tells a receiver that is holding its CTS messages that one is needed.
  virtual void requestCts() = 0;

  // Takes the message, or returns false if it has to wait for its CTS. It leaves in advanceEager().
  virtual bool sendEager(const EagerMessage& message) = 0;
  virtual EagerProgress advanceEager(bool peerHasLeft) = 0;
  // The peer's kernel has them all, so closing loses none.
  virtual bool eagerIsReceived() = 0;

  // These are for the FailureDetector and the congestion window, and each may take system calls.
  virtual AckProgress progress() = 0;
  virtual bool sawLoss() = 0;  // since the last call
  virtual void adaptTo(PathKind path) = 0;
  virtual Hangup hangup() = 0;

  const Traits traits;

 protected:
  const uint8_t route_;
  std::array<uint8_t, kMaxLanesPerRoute> arrivals_{};
};

}  // namespace braid
