#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "common/descriptor.h"
#include "net/telemetry/counters_layout.h"

namespace braid::telemetry {

// The writer of a process's segment of counters.
class Counters {
 public:
  // One connection's place. With no room, it takes records and shows none.
  class Slot {
   public:
    explicit Slot(Counters& counters) : counters_(counters), index_(counters.claim()) {}
    ~Slot() { counters_.release(index_); }
    Slot(const Slot&) = delete;
    Slot& operator=(const Slot&) = delete;

    void publish(const ConnectionRecord& record);

   private:
    Counters& counters_;
    const std::optional<uint32_t> index_;
  };

  // Throws if the system has no such memory to give.
  Counters(const Identity& self, std::string_view sysfsRoot, std::span<const RailRecord> rails, Stamp now);

  // Whether a connection has come, gone or published since the last call of publish().
  bool hasNews() const { return hasNews_.load(std::memory_order_relaxed); }
  // From one thread. It fills in what `process` says of slots.
  void publish(ProcessRecord process, std::span<const RailRecord> rails);

 private:
  struct Unmap {
    void operator()(Segment* segment) const;
  };

  std::optional<uint32_t> claim();
  void release(std::optional<uint32_t> index);
  bool reserve(const void* end);

  const Descriptor file_;
  std::unique_ptr<Segment, Unmap> segment_;
  const Identity self_;
  std::atomic<bool> hasNews_{false};

  std::mutex mutex_;
  std::vector<uint32_t> freeSlots_;
  uint32_t slots_ = 0;
  uint32_t unlisted_ = 0;
};

}  // namespace braid::telemetry
