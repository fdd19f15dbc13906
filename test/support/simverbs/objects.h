// The objects behind the verbs handles. Each extends the structure that the application sees.
#pragma once

#include <simverbs.h>

#include <atomic>
#include <bit>
#include <deque>
#include <list>

#include "faults.h"

namespace braid::sim {

class Nic;
class QueuePair;

constexpr uint32_t kMaxQueueDepth = 32768;
constexpr uint32_t kMaxSge = 30;
constexpr int kMaxSrqs = 4096;
constexpr uint8_t kMaxReads = 16;
constexpr uint32_t kMaxMessageBytes = 1U << 30;
constexpr uint32_t kVendorId = 0x51b5;
constexpr uint32_t kMellanox = 0x02c9;

// What mlx5 pins for a queue.
constexpr uint64_t queueBytes(uint32_t depth, uint64_t entryBytes) {
  return depth == 0 ? 0 : std::bit_ceil(depth) * entryBytes;
}
constexpr uint64_t kCompletionBytes = 64;
constexpr uint64_t kSendRequestBytes = 64;
constexpr uint64_t kReceiveRequestBytes = 16;

struct Device : ibv_device {
  void requireAlive() const { require(!condition.failed, "the device has failed", EIO); }

  Nic& nic;
  uint8_t host;
  uint8_t index;
  const PortConfig& config;
  AddressTable addresses;
  Counters& counters;
  Condition condition;
  uint64_t turns = 0;  // moves from RESET to INIT
  int unresolved = 0;  // moves to RTR that SIMVERBS_UNRESOLVED has failed
};

struct Domain : ibv_pd {
  int users = 0;
};

struct ReceiveRequest {
  uint64_t id;
  uint64_t length;
  std::vector<ibv_sge> list;
};

// The receives of one queue pair, or those that several share.
struct ReceiveQueue {
  void post(const ibv_recv_wr& work);
  ReceiveRequest take();

  uint32_t depth = 0;
  uint32_t maxSge = 0;
  uint32_t slotsInUse = 0;  // a request holds its slot until its completion is polled or purged
  std::deque<ReceiveRequest> pending;
};

struct SharedReceiveQueue : ibv_srq {
  ReceiveQueue receives;
  int users = 0;
};

class CompletionQueue : public ibv_cq {
 public:
  explicit CompletionQueue(const ibv_cq& visible) : ibv_cq(visible) {}

  // Polling or purging the entry frees `slots` of its work queue.
  void add(const ibv_wc& completion, uint32_t* slotsInUse, uint32_t slots);
  // Negative once the queue has overrun.
  int take(int count, ibv_wc* completions);
  void purge(uint32_t qpNumber);
  // Hides a queue pair's entries for the work queue that has these slots, and shows them again.
  void withhold(uint32_t qpNumber, const uint32_t* slotsInUse);
  void release(uint32_t qpNumber);
  // Needs no lock.
  bool hasNews() const { return hasNews_; }

  int users = 0;

 private:
  struct Entry {
    ibv_wc completion;
    uint32_t* slotsInUse;
    uint32_t slots;
  };

  std::deque<Entry> entries_;
  std::deque<Entry> withheld_;
  bool overrun_ = false;
  std::atomic<bool> hasNews_ = false;
};

class Context : public ibv_context {
 public:
  explicit Context(Device& owner);

  void raise(const ibv_async_event& event);
  // Call after async_fd has given a count. Empty if the event's object has since been destroyed.
  std::optional<ibv_async_event> takeEvent();
  void dropEventsOf(const void* object);

  std::list<Domain> domains;
  std::list<CompletionQueue> cqs;
  std::list<SharedReceiveQueue> srqs;

 private:
  Descriptor eventCount_;
  std::deque<ibv_async_event> events_;
};

inline Context& contextOf(ibv_context* context) { return *static_cast<Context*>(context); }
inline Device& deviceOf(ibv_context* context) { return *static_cast<Device*>(context->device); }

// The queue pair or completion queue that an event is about. Null if it is about a port or a device.
inline const void* subjectOf(const ibv_async_event& event) {
  for (const ibv_event_type type :
       {IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE, IBV_EVENT_GID_CHANGE, IBV_EVENT_DEVICE_FATAL}) {
    if (event.event_type == type) return nullptr;
  }
  return event.event_type == IBV_EVENT_CQ_ERR ? static_cast<const void*>(event.element.cq) : event.element.qp;
}

}  // namespace braid::sim
