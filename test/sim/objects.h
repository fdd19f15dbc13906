// The objects behind the verbs handles. Each extends the structure that the application sees.
#pragma once

#include <simverbs.h>

#include <atomic>
#include <deque>
#include <list>

#include "address.h"

namespace braid::sim {

class Nic;
class QueuePair;

constexpr uint32_t kMaxQueueDepth = 32768;
constexpr uint32_t kMaxSge = 30;
constexpr uint8_t kMaxReads = 16;
constexpr uint32_t kMaxMessageBytes = 1U << 30;
constexpr uint32_t kVendorId = 0x51b5;

struct Device : ibv_device {
  Nic& nic;
  uint8_t index;
  const PortConfig& config;
  AddressTable addresses;
  Counters& counters;
  int cqs = 0;
};

struct Domain : ibv_pd {
  int users = 0;
};

class CompletionQueue : public ibv_cq {
 public:
  explicit CompletionQueue(const ibv_cq& visible) : ibv_cq(visible) {}

  // Polling the entry will set `*released` to `upTo`: only then may the work queue's slots be used again.
  void add(const ibv_wc& completion, uint64_t* released, uint64_t upTo);
  // Negative once the queue has overrun.
  int take(int count, ibv_wc* completions);
  void purge(uint32_t qpNumber);
  // Needs no lock.
  bool hasNews() const { return hasNews_; }

  int users = 0;

 private:
  struct Entry {
    ibv_wc completion;
    uint64_t* released;
    uint64_t upTo;
  };

  std::deque<Entry> entries_;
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

 private:
  Descriptor eventCount_;
  std::deque<ibv_async_event> events_;
};

inline Context& contextOf(ibv_context* context) { return *static_cast<Context*>(context); }
inline Device& deviceOf(ibv_context* context) { return *static_cast<Device*>(context->device); }

// The queue pair or completion queue that an event is about.
inline const void* subjectOf(const ibv_async_event& event) {
  return event.event_type == IBV_EVENT_CQ_ERR ? static_cast<const void*>(event.element.cq) : event.element.qp;
}

}  // namespace braid::sim
