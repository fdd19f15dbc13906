#include "engine/publisher.h"

#include "net/telemetry/self.h"

namespace braid {
namespace {

watch::RailRecord recordOf(const Rail& rail) {
  using watch::RailKind;
  const RailKind rdma = rail.link == Link::kRoce ? RailKind::kRoce : RailKind::kInfiniBand;
  watch::RailRecord record{.speedMbps = static_cast<uint32_t>(rail.speedMbps),
                           .port = static_cast<uint32_t>(rail.port),
                           .kind = rail.isRdma() ? rdma : RailKind::kIp,
                           .up = 1};
  record.name.set(rail.name);
  record.device.set(rail.device);
  return record;
}

}  // namespace

Publisher::Publisher(Services& services, bool isReal) : services_(services) {
  if (isReal && services.settings.counters) openCounters();
  if (isReal && !services.settings.traceFolder.empty()) openTrace();
  services.outputs = {counters_.get(), trace_.get()};
}

void Publisher::openCounters() {
  for (const Rail& rail : services_.host.rails()) rails_.push_back(recordOf(rail));
  try {
    counters_ = std::make_unique<watch::Counters>(services_.self, services_.settings.sysfsRoot, rails_,
                                                  watch::stampOf(services_.surroundings.clock.now()));
  } catch (const std::exception& error) {
    services_.log.warn("braid top will not see this process: {}; BRAID_COUNTERS=off silences this", error.what());
  }
}

void Publisher::openTrace() {
  const Settings& settings = services_.settings;
  try {
    trace_ = std::make_unique<watch::TraceFile>(settings.traceFolder, static_cast<uint64_t>(settings.traceMib) << 20,
                                                services_.self, services_.log);
    services_.log.info("tracing to {}", trace_->path());
  } catch (const std::exception& error) {
    services_.log.warn("there will be no trace: {}; set BRAID_TRACE_DIR to a folder that this user can write",
                       error.what());
  }
}

void Publisher::publish(Time now) {
  if (!counters_) return;
  dueAt_ = now + watch::kPublishPeriod;
  for (size_t rail = 0; rail < rails_.size(); ++rail) {
    const RailBytes& bytes = services_.host.railBytes(rail);
    const RailState& state = services_.host.railState(rail);
    rails_[rail].sent = bytes.sent;
    rails_[rail].received = bytes.received;
    rails_[rail].changes = state.changes;
    rails_[rail].up = state.up ? 1 : 0;
  }
  const FaultCounts& faults = services_.faultCounts;
  counters_->publish({.heartbeat = watch::stampOf(now), .failovers = faults.failovers, .replays = faults.replays},
                     rails_);
}

}  // namespace braid
