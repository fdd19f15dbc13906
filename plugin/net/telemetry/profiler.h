#pragma once

#include "net/telemetry/identity.h"

namespace braid::telemetry {

// The caller's own profiler. It is called only from within the caller's data calls.
class Profiler {
 public:
  struct Event {
    Direction direction = Direction::kSend;
    bool rdma = false;
    uint32_t rail = 0;     // the connection's primary one
    uint64_t request = 0;  // from 0, on its connection
    size_t bytes = 0;
  };

  virtual ~Profiler() = default;

  // Null if it does not want the event.
  virtual void* start(void* parent, const Event& event) const = 0;
  virtual void stop(void* started) const = 0;
};

}  // namespace braid::telemetry
