// What `braid top` knows at one moment, of one host or of several. Rates are in bytes a second, and times in seconds.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "net/telemetry/counters_layout.h"

namespace braid::top {

using telemetry::RailKind;
using telemetry::RouteStatus;
using telemetry::Wait;

enum class ProcessState : uint8_t {
  kRunning,
  kStuck,    // its heartbeat stands still
  kStopped,  // by a signal or a debugger
  kDead,     // it ended with connections open
};

// The words of the JSON and of the metrics, in the order of each enum.
inline constexpr std::array<std::string_view, 4> kProcessStates{"running", "stuck", "stopped", "dead"};
inline constexpr std::array<std::string_view, 3> kRailKinds{"ip", "infiniband", "roce"};
inline constexpr std::array<std::string_view, 3> kRouteStates{"active", "standby", "down"};

constexpr const auto& wordsFor(ProcessState) { return kProcessStates; }
constexpr const auto& wordsFor(RailKind) { return kRailKinds; }
constexpr const auto& wordsFor(RouteStatus) { return kRouteStates; }
constexpr const auto& wordsFor(Wait) { return telemetry::kWaitNames; }

template <typename Enum>
std::string wordFor(Enum value) {
  return std::string(wordsFor(value)[static_cast<size_t>(value)]);
}

struct ProcessId {
  std::string id;  // the same in its peers' snapshots
  std::string host;
  int32_t pid = 0;
  std::optional<int32_t> rank;
};

struct Traffic {
  Traffic& operator+=(const Traffic& other) {
    sent += other.sent;
    received += other.received;
    sendRate += other.sendRate;
    receiveRate += other.receiveRate;
    return *this;
  }

  uint64_t sent = 0;
  uint64_t received = 0;
  double sendRate = 0;
  double receiveRate = 0;
};

struct Percentiles {
  double p50 = 0;
  double p90 = 0;
  double p99 = 0;
};

// All of a process's connections on one pair of rails, to one peer.
struct RouteSnapshot {
  std::string rail;
  std::string remote;
  RouteStatus state = RouteStatus::kStandby;
  bool tcpFallback = false;
  double weight = 0;    // the mean over the sending connections
  double capacity = 0;  // what it delivers while busy
  Traffic traffic;
  uint64_t failovers = 0;
};

// The longest wait of its kind.
struct LongestWait {
  Wait what = Wait::kNothing;
  double seconds = 0;
};

struct PeerSnapshot {
  ProcessId who;
  uint64_t connections = 0;
  uint64_t failedConnections = 0;
  bool left = false;  // it has closed a connection that failed or still waits
  Traffic traffic;
  std::optional<Percentiles> latency;
  uint64_t failovers = 0;
  std::optional<double> sinceFailover;
  std::string lastCause;
  std::vector<LongestWait> waits;  // the longest first
  std::vector<RouteSnapshot> routes;
};

struct ActiveMitigation {
  std::string name;
  std::string evidence;
  double rateWithout = 0;
  double rateWith = 0;
};

struct RailUse {
  std::string name;
  Traffic traffic;
  std::vector<ActiveMitigation> mitigations;
};

struct ProcessSnapshot {
  ProcessId who;
  int32_t localPid = 0;  // as `braid top` sees it, which differs from outside a container
  std::string braidVersion;
  ProcessState state = ProcessState::kRunning;
  double age = 0;
  double sinceHeartbeat = 0;
  Traffic traffic;
  std::optional<Percentiles> latency;
  uint64_t failovers = 0;
  uint64_t replays = 0;
  uint64_t unlisted = 0;  // connections
  std::vector<RailUse> rails;
  std::vector<PeerSnapshot> peers;
};

struct NicCounter {
  std::string name;  // the file's
  std::string kind;  // pause, congestion, retransmit, drop or error
  uint64_t total = 0;
  double rate = 0;
};

// With the traffic of all processes on it.
struct RailSnapshot {
  std::string host;
  std::string name;
  RailKind kind = RailKind::kIp;
  bool up = true;
  uint64_t speedMbps = 0;
  Traffic traffic;
  std::vector<NicCounter> nic;
  bool slow = false;     // against its peers
  uint64_t changes = 0;  // of its link, as seen by the process that has seen most
};

struct Snapshot {
  double time = 0;  // since 1970
  std::vector<std::string> hosts;
  std::vector<ProcessSnapshot> processes;
  std::vector<RailSnapshot> rails;
  std::vector<std::string> notes;  // what could not be read
};

}  // namespace braid::top
