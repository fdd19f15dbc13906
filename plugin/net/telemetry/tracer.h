#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "net/telemetry/message.h"
#include "net/telemetry/trace_layout.h"

namespace braid::telemetry {

class TraceFile;

// Follows one connection's messages through their stages, and gives each to the trace when it is over.
class Tracer {
 public:
  Tracer(TraceFile& file, const Clock& clock, uint64_t connection, const Identity& peer, Direction direction);
  ~Tracer() { recordUnfinished(Duration::zero()); }
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  // An offer is then either taken or declined. A send's slices may leave before that is known.
  void onOffered(const Mark& request, std::span<const MessageInfo> messages, Time now);
  void onTaken(const Mark& request);
  void onDeclined(const Mark& request);

  [[gnu::cold, gnu::noinline]] void onSliceLeft(const Mark& request, uint32_t rail, uint32_t bytes, bool credited);
  [[gnu::cold, gnu::noinline]] void onEagerLeft(const Mark& request, uint32_t rail);

  struct Arrived {
    uint32_t position = 0;  // of its message, among the request's
    uint32_t rail = 0;
    uint32_t bytes = 0;
    uint8_t flags = 0;
    bool last = false;    // the message has all its bytes
    bool staged = false;  // and is done only when it is on the GPU
  };
  [[gnu::cold, gnu::noinline]] void onArrived(const Mark& request, const Arrived& arrived);

  [[gnu::cold, gnu::noinline]] void onDone(const Mark& request, uint32_t position = 0);
  void onReported(const Mark& request, Time now);

  // The connection has no route. It marks the messages that are under way.
  void onCutOff();
  // Records the messages that have stood still for so long, once for each standstill.
  void recordUnfinished(Duration stillFor);

 private:
  struct Entry {
    MessageRecord record;
    uint64_t left = 0;  // a send's bytes, with those replayed
    bool recorded = false;
  };

  struct Tag {
    uint64_t taken = 0;
    Entry declined;  // its `offered` is 0 if there is none
  };

  void forEachEntry(auto visit);
  Entry& touch(const Mark& request, uint32_t position = 0);
  Tag* tagOf(int tag);
  void recordIfStill(Entry& entry, Stamp since);
  Stamp now() const;

  TraceFile& file_;
  const Clock& clock_;
  const MessageRecord blank_;
  // Requests come from a pool, so this stops growing.
  std::unordered_map<const Mark*, std::vector<Entry>> requests_;
  std::unordered_map<int, Tag> tags_;
};

}  // namespace braid::telemetry
