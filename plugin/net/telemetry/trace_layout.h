// The trace that each process writes into the folder BRAID_TRACE_DIR, as braid-HOST-PID-PROCESS.trace, of mode 0600.
// Any change to this layout raises kTraceVersion. Numbers are little-endian.
//
// The file is a TraceHeader, then up to `capacity` MessageRecords as a ring: a full file keeps the latest. Take every
// whole record whose serial is not 0, and trust that over the header's `written`, which a kill may leave behind.
//
// Matching   A send and its receive have the same connection, tag and ordinal.
// Repeats    A message that has been unfinished for a second, or whose connection ends, is recorded as far as it has
//            got, with kUnfinished. If it is recorded again, the higher serial holds.
// Time       Stamps of files with the same bootId are on one clock. Between hosts, the header's pairs of readings give
//            a first offset. A send's firstSlice is never after its receive's firstSlice, which bounds the rest.
#pragma once

#include <chrono>

#include "net/telemetry/identity.h"

namespace braid::telemetry {

// A message that has not moved for so long is recorded as unfinished.
inline constexpr std::chrono::seconds kStandstill{1};

inline constexpr uint32_t kTraceVersion = 2;                    // version 1 lacks only kCutOff
inline constexpr uint64_t kTraceMagic = 0x4352'5444'4941'5242;  // "BRAIDTRC"
inline constexpr std::string_view kTraceSuffix = ".trace";

// One moment on two clocks.
struct ClockPair {
  Stamp steady = 0;
  int64_t wall = 0;  // nanoseconds on CLOCK_REALTIME
};

struct TraceHeader {
  uint64_t magic = kTraceMagic;  // this and the version stay in place in all versions
  uint32_t version = kTraceVersion;
  uint32_t exited = 0;  // 1 if the process exited in good order
  Identity self;
  Text<32> braidVersion;
  Text<40> bootId;  // empty if unknown
  ClockPair started;
  ClockPair flushed;      // the last write
  uint64_t capacity = 0;  // records
  uint64_t written = 0;   // records ever; those beyond `capacity` have replaced the oldest
  uint64_t dropped = 0;   // records that came faster than the file took them
  std::array<uint8_t, 32> unused{};
};

// A stamp is when Braid saw it happen, and 0 if it has not. Those that are set never go backwards.
//
//   from        to          a send is                                 a receive is
//   offered     taken       waiting for a buffer                      (the same stamp)
//   taken       firstSlice  waiting for credit, a window or a batch   waiting for data
//   firstSlice  lastSlice   on the wire                               arriving
//   lastSlice   done        waiting for acknowledgement               being copied to the GPU
//   done        reported    waiting for NCCL to test it               the same, and for the request's other buffers
struct MessageRecord {
  enum Flag : uint8_t {
    kEager = 1,       // it left whole as it was taken, and its quiet ends when the peer's kernel is sure to take it
    kCredited = 2,    // some of it needed credit
    kReplayed = 4,    // a send, some of which left again after a failover
    kUnfinished = 8,  // with no `taken`, a send that is still being declined
    kCutOff = 16,     // it waited while its connection had no route
  };
  static constexpr uint64_t kNoOrdinal = UINT64_MAX;  // past 1,024 tags on a connection, or if `isend` failed

  uint64_t serial = 0;      // from 1, in the order of writing
  uint64_t connection = 0;  // as in the counters
  uint64_t ordinal = 0;     // from 0, among the connection's messages with this tag
  uint64_t peerProcess = 0;
  int32_t peerPid = 0;
  int32_t peerRank = kNoRank;
  Stamp offered = 0;
  Stamp taken = 0;
  Stamp firstSlice = 0;
  Stamp lastSlice = 0;
  Stamp done = 0;
  Stamp reported = 0;
  uint64_t rails = 0;  // a bit for each local rail that carried a slice, numbered as in the log and the counters
  uint32_t bytes = 0;  // of an unfinished receive, those that have arrived
  int32_t tag = 0;
  uint32_t slices = 0;
  Direction direction = Direction::kSend;
  uint8_t flags = 0;
  std::array<uint8_t, 18> unused{};
};

// No record lies across two pages, so a kill tears none.
static_assert(sizeof(TraceHeader) == 256 && sizeof(MessageRecord) == 128);

}  // namespace braid::telemetry
