// The counters that each process publishes in shared memory. Any change to this layout raises kCountersVersion.
//
// Finding   The segment is a sealed memfd of mode 0600, so it ends with its process and cannot shrink under a reader.
//           Look for a link /proc/PID/fd/N that reads kCountersLink, open that, and map sizeof(Segment) read-only.
//           Check the file's size and the preamble first. A segment whose magic is still 0 is being set up.
// Owner     Forked children and other readers hold the same file. PID is the owner only if `self.pid` is the last
//           number of NSpid in /proc/PID/status (PID itself where that line is missing). A segment that no owner holds
//           is dead. An owner whose heartbeat has stood still for kHeartbeatLostAfter is stopped or stuck.
// Reading   Each record is consistent in itself, through Published::read(). Read only the first `rails` and
//           `connectionSlots`, clamped to the arrays' sizes: the rest are holes, which a read would fill.
#pragma once

#include <atomic>
#include <bit>
#include <chrono>
#include <optional>

#include "net/telemetry/identity.h"

namespace braid::telemetry {

inline constexpr uint32_t kCountersVersion = 2;
inline constexpr uint64_t kCountersMagic = 0x544e'4344'4941'5242;  // "BRAIDCNT"
inline constexpr const char* kCountersName = "braid-counters";
inline constexpr std::string_view kCountersLink = "/memfd:braid-counters (deleted)";

inline constexpr uint32_t kMostRails = 64;
inline constexpr uint32_t kMostConnections = 16384;
inline constexpr uint32_t kMostRoutes = 10;  // of one connection

// A connection is published this often while it is in use or waits, and when it falls idle or fails.
inline constexpr auto kPublishPeriod = std::chrono::milliseconds(100);
// The process and its rails are published after that, and every second.
inline constexpr auto kHeartbeatLostAfter = std::chrono::seconds(3);

// A sequence lock, for one writer at a time.
template <typename Record>
class Published {
 public:
  void write(const Record& record) {
    const auto words = std::bit_cast<std::array<uint64_t, kWords>>(record);
    const uint64_t before = sequence_.load(std::memory_order_relaxed);
    sequence_.store(before + 1, std::memory_order_relaxed);
    for (size_t i = 0; i < kWords; ++i) words_[i].store(words[i], std::memory_order_release);
    sequence_.store(before + 2, std::memory_order_release);
  }

  // Nothing if the writer was in the middle of it. It may have been stopped there, so limit the retries.
  std::optional<Record> read() const {
    std::array<uint64_t, kWords> words{};
    const uint64_t before = sequence_.load(std::memory_order_acquire);
    for (size_t i = 0; i < kWords; ++i) words[i] = words_[i].load(std::memory_order_acquire);
    if (before % 2 != 0 || sequence_.load(std::memory_order_relaxed) != before) return std::nullopt;
    return std::bit_cast<Record>(words);
  }

 private:
  static constexpr size_t kWords = sizeof(Record) / sizeof(uint64_t);

  std::atomic<uint64_t> sequence_;
  std::array<std::atomic<uint64_t>, kWords> words_;
};

// Counts only grow, for the life of their process or connection.
struct ProcessRecord {
  Stamp heartbeat = 0;           // also the time of the rails' records
  uint64_t failovers = 0;        // of sending connections, closed ones too
  uint64_t replays = 0;          // the same
  uint32_t connectionSlots = 0;  // that have ever been used
  uint32_t unlisted = 0;         // open connections that found no slot
};

enum class RailKind : uint8_t { kIp, kInfiniBand, kRoce };

// A departure from what stock NCCL does, as of its latest trial.
struct MitigationRecord {
  Text<96> evidence;
  uint64_t rateWithout = 0;  // bytes a second; 0 if it has not been measured
  uint64_t rateWith = 0;
  uint32_t trials = 0;
  uint8_t active = 0;
  std::array<uint8_t, 3> unused{};
};

enum class Mitigation : uint8_t { kSpraying, kBorrowing, kSoleRail, kLossControl };
inline constexpr std::array<std::string_view, 4> kMitigationNames{"spraying", "borrowing", "sole-rail", "loss-control"};
using Mitigations = std::array<MitigationRecord, kMitigationNames.size()>;

struct RailRecord {
  Text<72> name;      // "mlx5_0:1" or "eth0"
  Text<64> device;    // under class/infiniband, or for kIp under class/net
  uint64_t sent = 0;  // bytes of payload, by this process
  uint64_t received = 0;
  uint32_t speedMbps = 0;
  uint32_t changes = 0;  // of its link or addresses
  uint32_t port = 0;     // RDMA only
  RailKind kind = RailKind::kIp;
  uint8_t up = 0;
  uint8_t slow = 0;  // against its peers
  uint8_t unused = 0;
  Mitigations mitigations{};
};

// Of a sample of the messages: at least one in kSampleEvery, and the first after each publication. A send is timed from
// when `isend` takes it, and a receive from `irecv`, until `test` reports it. So a receive's includes its wait.
inline constexpr uint32_t kSampleEvery = 251;

// Two buckets for each power of two, from 1 µs to 8 s.
struct Latencies {
  static constexpr size_t kBuckets = 48;

  // In nanoseconds: 1024, 1536, 2048, 3072 and so on. A bucket holds what is below its limit; the last has none.
  static constexpr uint64_t limitOf(size_t bucket) { return uint64_t{2 + bucket % 2} << (9 + bucket / 2); }
  static constexpr size_t bucketOf(uint64_t nanoseconds) {
    if (nanoseconds < limitOf(0)) return 0;
    const size_t width = std::bit_width(nanoseconds);
    return std::min<size_t>(2 * (width - 11) + 1 + (nanoseconds >> (width - 2) & 1), kBuckets - 1);
  }

  void add(uint64_t nanoseconds) {
    ++counts[bucketOf(nanoseconds)];
    sum += nanoseconds;
  }

  std::array<uint64_t, kBuckets> counts{};
  uint64_t sum = 0;  // nanoseconds
};

enum class RouteStatus : uint8_t {
  kActive,
  kStandby,  // nothing is known against it, and it is not needed
  kDown,
};

struct RouteRecord {
  Text<32> remote;         // the peer's rail
  uint64_t bytes = 0;      // of this connection, without eager messages
  uint64_t rate = 0;       // bytes a second that it delivers while busy, to all connections; senders only
  float weight = 0;        // 0 to 1: its part of the active routes' rates, or of their fixed weights; senders only
  uint32_t failovers = 0;  // times that this connection has left it for a fault
  uint16_t rail = 0;       // index among the rails; it may be past kMostRails
  RouteStatus state = RouteStatus::kStandby;
  uint8_t lanes = 0;       // senders only
  uint8_t lastResort = 0;  // TCP, for an RDMA connection
  std::array<uint8_t, 3> unused{};
};

enum class Wait : uint8_t {
  kNothing,
  kBuffer,           // a sender, for the peer to post a receive
  kCredit,           // a sender, for the peer's leave or for room in its rail's window
  kAcknowledgement,  // a sender, for what is on the wire
  kData,             // a receiver, for the peer to send
  kRoute,            // either, for any route to work
  kGpu,              // a receiver, for a flush or a staged copy
};
inline constexpr std::array<std::string_view, 7> kWaitNames{"nothing", "buffer", "credit", "acknowledgement",
                                                            "data",    "route",  "gpu"};

struct ConnectionRecord {
  uint64_t id = 0;  // 0 in a free slot. Its other end has the same, and the other direction.
  Identity peer;
  Stamp openedAt = 0;
  Stamp publishedAt = 0;   // an idle connection's record is old, and still true
  Stamp waitingSince = 0;  // for the same thing, with no request finished; to within kPublishPeriod
  Stamp lastFailoverAt = 0;
  uint64_t bytes = 0;     // delivered, with eager messages
  uint64_t requests = 0;  // sends or receives that were taken
  uint32_t failovers = 0;
  uint32_t replays = 0;  // slices; senders only
  Direction direction = Direction::kSend;
  Wait wait = Wait::kNothing;
  uint8_t failed = 0;    // for good; it stays listed until NCCL closes it
  uint8_t peerLeft = 0;  // the peer has closed its end, or died
  uint32_t routeCount = 0;
  Text<192> lastCause;  // of its failure, or else of its last failover
  Latencies latencies;
  std::array<RouteRecord, kMostRoutes> routes;
};

// Constant once `magic` is set. The first two fields stay the same in all versions.
struct Preamble {
  std::atomic<uint64_t> magic;
  uint32_t version;
  uint32_t rails;
  Identity self;
  Stamp startedAt;
  Text<32> braidVersion;
  Text<256> sysfsRoot;  // "/sys", unless BRAID_SYSFS_ROOT says otherwise
};

struct Segment {
  Preamble preamble;
  Published<ProcessRecord> process;
  std::array<Published<RailRecord>, kMostRails> rails;
  std::array<Published<ConnectionRecord>, kMostConnections> connections;
};

static_assert(sizeof(Preamble) == 392 && sizeof(ProcessRecord) == 32 && sizeof(RailRecord) == 648 &&
              sizeof(RouteRecord) == 64 && sizeof(ConnectionRecord) == 1376);

}  // namespace braid::telemetry
