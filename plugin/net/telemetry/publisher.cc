#include "net/telemetry/publisher.h"

#include "net/telemetry/incident_layout.h"
#include "net/telemetry/self.h"

namespace braid::telemetry {

void Publisher::open(const Settings& settings, const Environment& environment, const Identity& self,
                     std::span<const Rail> rails, std::span<const RailStatus> statuses, Time now, Log& log) {
  static_assert(static_cast<RailKind>(Link::kInfiniBand) == RailKind::kInfiniBand &&
                static_cast<RailKind>(Link::kRoce) == RailKind::kRoce);
  statuses_ = statuses;
  for (const Rail& rail : rails) {
    RailRecord& record = rails_.emplace_back(RailRecord{.speedMbps = static_cast<uint32_t>(rail.speedMbps),
                                                        .port = static_cast<uint32_t>(rail.port),
                                                        .kind = static_cast<RailKind>(rail.link),
                                                        .up = !rail.startedDown});
    record.name.set(rail.name);
    record.device.set(rail.device);
  }
  try {
    if (settings.counters) counters_ = std::make_unique<Counters>(self, settings.sysfsRoot, rails_, stampOf(now));
  } catch (const std::exception& error) {
    log.warn("braid top will not see this process: {}; BRAID_COUNTERS=off silences this", error.what());
  }
  if (const std::string folder = incidentFolder(settings.incidentFolder, environment); !folder.empty()) {
    incidents_ =
        std::make_shared<IncidentRecord>(folder, self, environment, std::chrono::milliseconds(settings.stallMs));
    log.record = [record = incidents_](const Incident& incident) { record->add(incident); };
  }
  if (settings.traceFolder.empty()) return;
  try {
    trace_ =
        std::make_unique<TraceFile>(settings.traceFolder, static_cast<uint64_t>(settings.traceMib) << 20, self, log);
    log.info("tracing to {}", trace_->path());
  } catch (const std::exception& error) {
    log.warn("there will be no trace: {}; set BRAID_TRACE_DIR to a folder that this user can write", error.what());
  }
}

void Publisher::publish(Time now) {
  if (!counters_) return;
  dueAt_ = now + kPublishPeriod;
  for (const RailStatus& status : statuses_) {
    RailRecord& record = rails_[status.index];
    record.sent = status.sent;
    record.received = status.received;
    record.changes = status.changes;
    record.up = status.up ? 1 : 0;
    record.slow = status.slow ? 1 : 0;
  }
  counters_->publish({.heartbeat = stampOf(now), .failovers = totals.failovers, .replays = totals.replays}, rails_);
}

}  // namespace braid::telemetry
