#pragma once

#include "handshake/services.h"
#include "net/telemetry/counters.h"
#include "net/telemetry/trace_file.h"

namespace braid {

// Opens the process's counters and trace, and keeps the process and its rails up to date in the counters. What cannot
// be opened is left out with a warning, since no job should fail for it.
class Publisher {
 public:
  // Many engines in virtual time share one process, so `isReal` is false for them, and they publish nothing.
  Publisher(Services& services, bool isReal);

  // From the background thread.
  void tick(Time now) {
    if (counters_ && counters_->hasNews() && now >= dueAt_) publish(now);
  }
  void publish(Time now);

  // Null without a trace.
  watch::TraceFile* trace() const { return trace_.get(); }

 private:
  void openCounters();
  void openTrace();

  Services& services_;
  std::vector<watch::RailRecord> rails_;
  std::unique_ptr<watch::Counters> counters_;
  std::unique_ptr<watch::TraceFile> trace_;
  Time dueAt_{};
};

}  // namespace braid
