// The seam between a NIC's verbs objects and what carries their packets: other processes in real time (live_medium.h),
// or a switched network in virtual time (virtual/network.h).
#pragma once

#include <memory>

#include "memory.h"
#include "packet.h"

namespace braid::sim {

class QueuePair;

// One queue pair's use of the medium. It never calls the queue pair back from inside one of these calls, except for
// QueuePair::fill.
class Flow {
 public:
  // The rest of the work request that is next to leave.
  struct Demand {
    uint32_t total;
    uint32_t remaining;
    uint32_t mtu;
    bool isRead;
    Time ready;
  };
  enum class Result { kSent, kFull, kGone };
  struct Closer {
    void operator()(Flow* flow) const { flow->close(); }
  };
  using Handle = std::unique_ptr<Flow, Closer>;

  virtual uint32_t number() const = 0;
  virtual void connect(const Path& path, uint32_t peer, uint32_t flowLabel) = 0;
  virtual bool peerIsReachable() const = 0;

  // Each replaces the wake-up that either asked for before. `book` wakes the queue pair when its next packet may leave,
  // and returns that packet's length.
  virtual uint32_t book(const Demand& demand) = 0;
  virtual void wakeAt(Time time) = 0;
  // Calls QueuePair::onTimeout then, in place of the call that was asked for before.
  virtual void timeOutAt(Time time) = 0;
  // If so, silence only means a slow peer: kIgnored comes for each packet that is lost.
  virtual bool reportsLosses() const = 0;

  // After kFull, the queue pair is woken again when there may be room.
  virtual Result send(const Packet& request) = 0;
  // Never refused. `data` is a read's.
  virtual void answer(const Packet& answer, Place data) = 0;

 protected:
  ~Flow() = default;
  virtual void close() = 0;
};

// Verbs calls on the data path, as CallCosts prices them.
struct Calls {
  int doorbells = 0;
  int requests = 0;
  int polls = 0;
  int completions = 0;
};

class Medium {
 public:
  virtual Time now() const = 0;
  virtual Flow::Handle openFlow(QueuePair& qp) = 0;
  // A chain of work requests has been posted.
  virtual void ringDoorbell() {}
  // A poller has found nothing, and does not hold the NIC's lock.
  virtual void catchUp() {}
  // In real time, calls take their own time.
  virtual void charge(const Calls& /*calls*/) {}

 protected:
  ~Medium() = default;
};

}  // namespace braid::sim
