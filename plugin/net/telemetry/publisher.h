#pragma once

#include "common/settings.h"
#include "common/topology/rail.h"
#include "net/telemetry/counters.h"
#include "net/telemetry/incident_record.h"
#include "net/telemetry/trace_file.h"

namespace braid::telemetry {

// What all of a process's senders have done since they started.
struct Totals {
  std::atomic<uint64_t> quiesced{0};
  std::atomic<uint64_t> failovers{0};  // the routes that were quiesced for a fault
  std::atomic<uint64_t> replays{0};
  std::atomic<uint64_t> lanesAdded{0};
  std::atomic<uint64_t> lanesReplaced{0};
};

// Owns the process's counters, trace and record of incidents, and keeps the process and its rails up to date in the
// counters.
class Publisher {
 public:
  // Nothing is published without this call. What cannot be opened is left out with a warning, since no job should fail
  // for it.
  void open(const Settings& settings, const Environment& environment, const Identity& self, std::span<const Rail> rails,
            std::span<const RailStatus> statuses, Time now, Log& log);

  // The background thread calls these.
  void tick(Time now) {
    if (counters_ && counters_->hasNews() && now >= dueAt_) publish(now);
  }
  void publish(Time now);
  void setMitigations(std::span<const Mitigations> byRail) {
    for (size_t rail = 0; rail < rails_.size(); ++rail) rails_[rail].mitigations = byRail[rail];
  }

  // Each may be null.
  Counters* counters() const { return counters_.get(); }
  TraceFile* trace() const { return trace_.get(); }
  IncidentRecord* incidents() const { return incidents_.get(); }

  Totals totals;

 private:
  std::span<const RailStatus> statuses_;
  std::vector<RailRecord> rails_;
  std::unique_ptr<Counters> counters_;
  std::unique_ptr<TraceFile> trace_;
  std::shared_ptr<IncidentRecord> incidents_;  // the log has it too
  Time dueAt_{};
};

}  // namespace braid::telemetry
