// What the protocol needs of verbs and of TCP: each moves slices one way and adverts the other, and credit.
// A connection calls its lanes from one thread at a time. A lane that fails says so in the connection's mailbox. What
// throws is beyond repair, such as a peer that breaks the protocol, and only halt() follows then.
#pragma once

#include <memory>
#include <span>

#include "common/clock.h"
#include "lane/lifeline.h"
#include "lane/mailbox.h"
#include "lane/memory.h"

namespace braid {

// A connection numbers its receive buffers in posting order. Buffer n occupies slot n % kMaxMessages.
using Sequence = uint32_t;
constexpr bool isAfter(Sequence a, Sequence b) { return static_cast<int32_t>(a - b) > 0; }

enum class End { kSender, kReceiver };

// The receiver's offer of one buffer.
struct Advert {
  uint64_t address = 0;
  uint32_t capacity = 0;
  int32_t tag = 0;
  Crowd crowd = kAlwaysAsk;  // a sender whose own rail is as crowded needs no credit
  bool staged = false;       // some routes lead to a mirror, and the receiver must know what to copy from it
  RouteMask routes = 0;      // those that have keys; streams need none
  std::array<uint32_t, kMaxMainRoutes> keys{};
};

struct Slice {
  const std::byte* source = nullptr;
  uint64_t target = 0;  // the peer's address of this slice
  uint32_t localKey = 0;
  uint32_t remoteKey = 0;
  Sequence buffer = 0;
  uint32_t offset = 0;
  uint32_t length = 0;
  bool last = false;    // it ends its message, and so gives the size
  bool staged = false;  // as the advert says
  bool queued = false;  // it joined a long queue, so the receiver need not hurry with adverts
  bool paid = false;    // it spends credit
};

// A slice, as the receiver learns of it.
struct Arrival {
  static constexpr uint32_t kUnknown = UINT32_MAX;

  uint32_t slot = 0;
  uint32_t offset = kUnknown;  // known if it is `last`, or was `staged`
  uint32_t length = 0;
  bool last = false;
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
  bool streams = false;         // the kernel moves the bytes: from host memory only, with no keys, in plain view
  uint32_t batch = 1;
  uint32_t eagerBytes = 0;  // 0: no eager messages
};

// What the peer's NIC or kernel has acknowledged on a lane. Those go on while the peer's process is busy or stopped.
struct Pulse {
  uint32_t acknowledged = 0;  // changes whenever more is
  bool waiting = false;
};
using Pulses = std::array<Pulse, kSidePlace + 1>;

class Lanes {
 public:
  // Decides on the lanes in the nursery.
  class Adopter {
   public:
    // May fence the route.
    virtual bool admits(const Place& place) = 0;
    virtual void onAdopted(const Place& place) = 0;

   protected:
    ~Adopter() = default;
  };

  virtual ~Lanes() = default;

  // May run beside any other call.
  virtual std::unique_ptr<Memory> registerMemory(const MemoryRange& range) = 0;

  // These three are for open routes. A note travels on the first lane; false means "try again later".
  virtual bool tell(uint32_t route, Note note) = 0;
  virtual Pulses examine(uint32_t route) = 0;
  // Sends something for the peer's NIC or kernel to acknowledge.
  virtual void ping(uint32_t route) = 0;

  virtual Hangup hangup() = 0;
  // Whether the handshake's stream still reaches the peer's kernel, as of the previous call, where it is idle.
  virtual bool tugLifeline() { return false; }

  // When this returns, nothing touches the caller's memory any more.
  virtual void halt() = 0;
};

class SendLanes : public Lanes {
 public:
  class Observer {
   public:
    // In order, but after a fault some may come again.
    virtual void onAdvert(Sequence buffer, const Advert& advert) = 0;
    // The lane's oldest `slices` are in the peer's memory.
    virtual void onDelivered(uint32_t route, uint32_t lane, uint32_t slices) = 0;
    virtual void onGrant(uint32_t route, Credit credit) = 0;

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
  // With no way to send them it succeeds, and sends them when it has adopted one.
  virtual bool ask(uint32_t route, Credit credit) = 0;

  // For lanes that share a queue: whether packets were lost on the route since the last call, which is slow to find
  // out, and passing this end's level of caution to the peer with the next slice.
  virtual bool sawLoss(uint32_t /*route*/) { return false; }
  virtual void reportCaution(uint32_t /*route*/, uint32_t /*level*/) {}

  // Whether a large message would now be cheaper eager than in slices.
  virtual bool favoursEager() { return false; }
  // Tells a receiver that expects only eager messages to think again.
  virtual void callForAdverts() {}
  // Copies the message, or returns false if the eager window is full.
  virtual bool sendEager(const EagerMessage& /*message*/) { return false; }
  // True once the peer will get them all, even if it does not read before this end has closed.
  virtual bool eagerIsSafe() { return true; }
  // True once all copies are with the kernel.
  virtual bool flushEager() { return true; }
  // True once they are with the peer's, so that closing loses none.
  virtual bool hasHandedOver() { return true; }

  // `next` is the first that the caller lacks.
  virtual void pollAdverts(Sequence next, Observer& observer) = 0;
  // An advert gains keys when a route opens.
  virtual void updateAdvert(Sequence /*buffer*/, Advert& /*advert*/) {}
  virtual void pollDeliveries(Observer& observer) = 0;

  virtual void adopt(Adopter& adopter, Observer& observer) = 0;
  // Ends a route's lanes, and reports what they are known to have delivered. They read no memory after that.
  virtual void fence(uint32_t route, Observer& observer) = 0;
};

class ReceiveLanes : public Lanes {
 public:
  class Observer {
   public:
    virtual void onArrival(uint32_t route, uint32_t lane, const Arrival& arrival) = 0;
    virtual void onEager(const EagerMessage& message) = 0;
    virtual void onAsk(uint32_t route, Credit credit) = 0;
    virtual void onCaution(uint32_t route, uint32_t level) = 0;

   protected:
    ~Observer() = default;
  };

  // Lets slices into a buffer, and prepares its advert. Called in order of sequence, and again for new keys.
  virtual void open(Sequence buffer, const Advert& advert) = 0;
  // Only streams need to be told.
  virtual void close(Sequence /*buffer*/) {}

  // Sends the prepared adverts, and how many eager messages have ever been placed. False: try again later.
  virtual bool publish(uint32_t eagerPlaced) = 0;

  // Whether the sender expects its next messages to be eager. It will say so if they are not.
  virtual bool expectsEager() const { return false; }

  // Returns how much of it has left.
  virtual Credit grant(uint32_t route, Credit credit) = 0;

  virtual void poll(Observer& observer) = 0;

  virtual void adopt(Adopter& adopter, Observer& observer) = 0;
  // Ends a route's lanes, and reports every slice that came whole. They write no memory after that.
  virtual void fence(uint32_t route, Observer& observer) = 0;

  // Starts to make what has arrived visible to the GPU, and returns a ticket to ask about.
  virtual uint64_t flush(const std::byte* /*data*/, const Memory& /*memory*/) { return 0; }
  virtual bool flushed(uint64_t /*ticket*/) const { return true; }
};

}  // namespace braid
