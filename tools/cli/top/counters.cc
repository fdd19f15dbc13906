#include "cli/top/counters.h"

#include "common/error.h"

namespace braid::top {
namespace {

bool isStamp(watch::Stamp stamp) { return stamp >= 0 && stamp < watch::Stamp{1} << 60; }

bool isInRange(const watch::ProcessRecord& process) { return isStamp(process.heartbeat); }

bool isInRange(const watch::RailRecord& rail) { return rail.kind <= watch::RailKind::kRoce; }

bool isInRange(const watch::ConnectionRecord& connection) {
  const std::array stamps{connection.openedAt, connection.publishedAt, connection.waitingSince,
                          connection.lastFailoverAt};
  const auto isRoute = [](const watch::RouteRecord& route) {
    return route.state <= watch::RouteState::kDown && route.weight >= 0 && route.weight <= 1.001F;
  };
  return connection.direction <= watch::Direction::kReceive && connection.wait <= watch::Wait::kGpu &&
         connection.routeCount <= watch::kMostRoutes && std::ranges::all_of(stamps, isStamp) &&
         std::all_of(connection.routes.begin(), connection.routes.begin() + connection.routeCount, isRoute);
}

// The `index`th of the array at `offset`.
template <typename Record>
std::optional<Record> recordAt(std::span<const std::byte> bytes, size_t offset, size_t index = 0) {
  constexpr int kTries = 8;
  using Slot = watch::Published<Record>;
  if (offset + (index + 1) * sizeof(Slot) > bytes.size()) return std::nullopt;
  const Slot& slot = reinterpret_cast<const Slot*>(bytes.data() + offset)[index];
  for (int i = 0; i < kTries; ++i) {
    if (const std::optional<Record> record = slot.read()) return isInRange(*record) ? record : std::nullopt;
  }
  return std::nullopt;
}

const watch::Preamble& preambleOf(std::span<const std::byte> bytes) {
  if (bytes.size() < sizeof(watch::Preamble) || reinterpret_cast<uintptr_t>(bytes.data()) % alignof(watch::Segment)) {
    throw Error(Fault::kUsage, "its counters are too short, or misplaced");
  }
  const auto& preamble = *reinterpret_cast<const watch::Preamble*>(bytes.data());
  if (preamble.magic.load(std::memory_order_acquire) != watch::kCountersMagic) {
    throw Error(Fault::kUsage, "its counters are not Braid's");
  }
  if (preamble.version != watch::kCountersVersion) {
    throw Error(Fault::kUsage,
                "its counters are of version {}, not {}; use the braid command that came with its plugin",
                preamble.version, watch::kCountersVersion);
  }
  if (bytes.size() > sizeof(watch::Segment)) throw Error(Fault::kUsage, "its counters are too large");
  return preamble;
}

}  // namespace

CountersCopy readCounters(std::span<const std::byte> bytes) {
  const watch::Preamble& preamble = preambleOf(bytes);
  CountersCopy counters{preamble.self, preamble.startedAt, std::string(preamble.braidVersion.view()),
                        std::string(preamble.sysfsRoot.view())};
  if (!isStamp(counters.startedAt)) throw Error(Fault::kUsage, "its counters are damaged");

  const auto process = recordAt<watch::ProcessRecord>(bytes, offsetof(watch::Segment, process));
  counters.unreadable += !process;
  counters.process = process.value_or(watch::ProcessRecord{});

  // One that cannot be read keeps its place, since routes name their rails by number.
  counters.rails.resize(std::min(+preamble.rails, watch::kMostRails));
  for (size_t i = 0; i < counters.rails.size(); ++i) {
    const auto rail = recordAt<watch::RailRecord>(bytes, offsetof(watch::Segment, rails), i);
    counters.unreadable += !rail;
    if (rail) counters.rails[i] = *rail;
  }
  for (size_t i = 0; i < std::min(counters.process.connectionSlots, watch::kMostConnections); ++i) {
    const auto connection = recordAt<watch::ConnectionRecord>(bytes, offsetof(watch::Segment, connections), i);
    counters.unreadable += !connection;
    if (connection && connection->id != 0) counters.connections.push_back(*connection);
  }
  return counters;
}

}  // namespace braid::top
