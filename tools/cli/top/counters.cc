#include "cli/top/counters.h"

#include "common/error.h"

namespace braid::top {
namespace {

bool isStamp(telemetry::Stamp stamp) { return stamp >= 0 && stamp < telemetry::Stamp{1} << 60; }

bool isInRange(const telemetry::ProcessRecord& process) { return isStamp(process.heartbeat); }

bool isInRange(const telemetry::RailRecord& rail) { return rail.kind <= telemetry::RailKind::kRoce; }

bool isInRange(const telemetry::ConnectionRecord& connection) {
  const std::array stamps{connection.openedAt, connection.publishedAt, connection.waitingSince,
                          connection.lastFailoverAt};
  const auto isRoute = [](const telemetry::RouteRecord& route) {
    return route.state <= telemetry::RouteStatus::kDown && route.weight >= 0 && route.weight <= 1.001F;
  };
  return connection.direction <= telemetry::Direction::kReceive && connection.wait <= telemetry::Wait::kGpu &&
         connection.routeCount <= telemetry::kMostRoutes && std::ranges::all_of(stamps, isStamp) &&
         std::all_of(connection.routes.begin(), connection.routes.begin() + connection.routeCount, isRoute);
}

// The `index`th of the array at `offset`.
template <typename Record>
std::optional<Record> recordAt(std::span<const std::byte> bytes, size_t offset, size_t index = 0) {
  constexpr int kTries = 8;
  using Slot = telemetry::Published<Record>;
  if (offset + (index + 1) * sizeof(Slot) > bytes.size()) return std::nullopt;
  const Slot& slot = reinterpret_cast<const Slot*>(bytes.data() + offset)[index];
  for (int i = 0; i < kTries; ++i) {
    if (const std::optional<Record> record = slot.read()) return isInRange(*record) ? record : std::nullopt;
  }
  return std::nullopt;
}

const telemetry::Preamble& preambleOf(std::span<const std::byte> bytes) {
  if (bytes.size() < sizeof(telemetry::Preamble) ||
      reinterpret_cast<uintptr_t>(bytes.data()) % alignof(telemetry::Segment)) {
    throw Error(Fault::kUsage, "its counters are too short, or misplaced");
  }
  const auto& preamble = *reinterpret_cast<const telemetry::Preamble*>(bytes.data());
  if (preamble.magic.load(std::memory_order_acquire) != telemetry::kCountersMagic) {
    throw Error(Fault::kUsage, "its counters are not Braid's");
  }
  if (preamble.version != telemetry::kCountersVersion) {
    throw Error(Fault::kUsage,
                "its counters are of version {}, not {}; use the braid command that came with its plugin",
                preamble.version, telemetry::kCountersVersion);
  }
  if (bytes.size() > sizeof(telemetry::Segment)) throw Error(Fault::kUsage, "its counters are too large");
  return preamble;
}

}  // namespace

CountersCopy readCounters(std::span<const std::byte> bytes) {
  const telemetry::Preamble& preamble = preambleOf(bytes);
  CountersCopy counters{preamble.self, preamble.startedAt, std::string(preamble.braidVersion.view()),
                        std::string(preamble.sysfsRoot.view())};
  if (!isStamp(counters.startedAt)) throw Error(Fault::kUsage, "its counters are damaged");

  const auto process = recordAt<telemetry::ProcessRecord>(bytes, offsetof(telemetry::Segment, process));
  counters.unreadable += !process;
  counters.process = process.value_or(telemetry::ProcessRecord{});

  // One that cannot be read keeps its place, since routes name their rails by number.
  counters.rails.resize(std::min(+preamble.rails, telemetry::kMostRails));
  for (size_t i = 0; i < counters.rails.size(); ++i) {
    const auto rail = recordAt<telemetry::RailRecord>(bytes, offsetof(telemetry::Segment, rails), i);
    counters.unreadable += !rail;
    if (rail) counters.rails[i] = *rail;
  }
  for (size_t i = 0; i < std::min(counters.process.connectionSlots, telemetry::kMostConnections); ++i) {
    const auto connection = recordAt<telemetry::ConnectionRecord>(bytes, offsetof(telemetry::Segment, connections), i);
    counters.unreadable += !connection;
    if (connection && connection->id != 0) counters.connections.push_back(*connection);
  }
  return counters;
}

}  // namespace braid::top
