// What the protocol needs of verbs and of TCP: each moves slices one way and adverts the other, and credit.
// A connection calls its lanes from one thread at a time. Any call may throw; only halt() and drain() follow then.
#pragma once

#include <memory>
#include <span>

#include "base/clock.h"
#include "lane/memory.h"

namespace braid {

// A connection numbers its receive buffers in posting order. Buffer n occupies slot n % kMaxMessages.
using Sequence = uint32_t;

// The receiver's offer of one buffer.
struct Advert {
  uint64_t address = 0;
  uint32_t capacity = 0;
  int32_t tag = 0;
  Crowd crowd = kAlwaysAsk;  // a sender whose own rail is as crowded needs no credit
  RouteMask routes = kAllRoutes;
  std::array<uint32_t, kMaxRoutes> keys{};
};

struct Slice {
  const std::byte* source = nullptr;
  uint64_t target = 0;  // the peer's address of this slice
  uint32_t localKey = 0;
  uint32_t remoteKey = 0;
  Sequence buffer = 0;
  uint32_t offset = 0;
  uint32_t length = 0;
  uint32_t total = 0;   // on a message's last slice, how many it has; otherwise 0
  bool queued = false;  // it joined a long queue, so the receiver need not hurry with adverts
  bool paid = false;    // it spends credit
};

// A slice, or only the word of how many there are, as the receiver learns of it.
struct Arrival {
  uint32_t slot = 0;
  uint32_t slices = 0;  // 0 or 1
  uint32_t length = 0;
  uint32_t total = 0;
  bool queued = false;
  bool paid = false;
};

// A small message that travels without waiting for its advert. It belongs in the first empty buffer that has its tag
// and is not before `notBefore`.
struct EagerMessage {
  int32_t tag = 0;
  Sequence notBefore = 0;
  std::span<const std::byte> payload;
};

struct LaneTraits {
  uint32_t maxSliceBytes = kMaxSliceBytes;
  Duration sliceCost{};         // what one more slice must save to be worth it
  bool lanesShareWire = false;  // one lane alone can fill the route
  bool sharesQueue = false;     // a rail's lanes wait in one queue that can overflow, where a NIC's would take turns
  uint32_t batch = 1;
  uint32_t eagerBytes = 0;  // 0: no eager messages
};

class Lanes {
 public:
  virtual ~Lanes() = default;

  // May run beside any other call.
  virtual std::unique_ptr<Memory> registerMemory(const MemoryRange& range) = 0;

  // Whether the peer has closed its end, and nothing more can come of the lanes themselves.
  virtual bool peerLeft() = 0;

  // Waits briefly for what was reported as sent to leave this host.
  virtual void drain() {}

  // When this returns, nothing touches the caller's memory any more.
  virtual void halt() = 0;
};

class SendLanes : public Lanes {
 public:
  class Observer {
   public:
    // Every advert comes, once and in order.
    virtual void onAdvert(const Advert& advert) = 0;
    // The lane's oldest `slices` are in the peer's memory.
    virtual void onDelivered(uint32_t route, uint32_t lane, uint32_t slices) = 0;
    virtual void onGrant(uint32_t route, Credit credit) = 0;
    // An order from the LaneSupply has been met, or has failed and left that place empty.
    virtual void onLane(uint32_t route, uint32_t lane, bool open) = 0;

   protected:
    ~Observer() = default;
  };

  // Tells the peer that the caller has taken this connection, before anything else is sent.
  virtual void confirm() = 0;

  // One chain. A lane holds kMaxSlicesPerLane.
  virtual void post(uint32_t route, uint32_t lane, std::span<const Slice> chain) = 0;

  // False while what this route shares with other connections is full.
  virtual bool hasRoom(uint32_t /*route*/) const { return true; }

  // Credit is asked for and granted on a route's first lane, which is never replaced. False: try again later.
  virtual bool ask(uint32_t route, Credit credit) = 0;

  // For lanes that share a queue: whether packets were lost on the route since the last call, which is slow to find
  // out, and passing this end's level of caution to the peer with the next slice.
  virtual bool sawLoss(uint32_t /*route*/) { return false; }
  virtual void reportCaution(uint32_t /*route*/, uint32_t /*level*/) {}

  // Copies the message, or returns false if the eager window is full.
  virtual bool sendEager(const EagerMessage& /*message*/) { return false; }
  // True once all copies are with the kernel.
  virtual bool flushEager() { return true; }

  virtual void pollAdverts(Observer& observer) = 0;
  virtual void pollDeliveries(Observer& observer) = 0;
};

class ReceiveLanes : public Lanes {
 public:
  class Observer {
   public:
    virtual void onArrival(uint32_t route, const Arrival& arrival) = 0;
    virtual void onEager(const EagerMessage& message) = 0;
    virtual void onAsk(uint32_t route, Credit credit) = 0;
    virtual void onCaution(uint32_t route, uint32_t level) = 0;

   protected:
    ~Observer() = default;
  };

  // Lets slices into a buffer, and prepares its advert. Called in order of sequence.
  virtual void open(Sequence buffer, const Advert& advert) = 0;
  virtual void close(Sequence /*buffer*/) {}

  // Sends the prepared adverts, and how many eager messages have ever been placed. False: try again later.
  virtual bool publish(uint32_t eagerPlaced) = 0;

  // Returns how much of it has left.
  virtual Credit grant(uint32_t route, Credit credit) = 0;

  virtual void poll(Observer& observer) = 0;

  // Starts to make what has arrived visible to the GPU, and returns a ticket to ask about.
  virtual uint64_t flush(const std::byte* /*data*/, const Memory& /*memory*/) { return 0; }
  virtual bool flushed(uint64_t /*ticket*/) const { return true; }
};

}  // namespace braid
