// A collective as steps over symbolic chunks. No step knows a number of bytes, so one schedule serves every size.
//
// A block is what one rank has for another in all-to-all, what it contributes to all-gather, or its whole buffer in
// all-reduce. Each block is cut into `chunksPerBlock` equal chunks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/error.h"

namespace braid::collective {

inline constexpr int kMostScheduleRanks = 1 << 16;
inline constexpr uint64_t kMostSteps = 5'000'000;
inline constexpr uint64_t kMostDependencies = 20'000'000;
inline constexpr uint64_t kMostChunks = 16'000'000;       // in the buffers of all ranks together
inline constexpr uint64_t kMostChunksMoved = 32'000'000;  // by all steps together
inline constexpr uint64_t kMostTrafficBytes = uint64_t{1} << 40;

enum class Collective : uint8_t {
  kAllToAll,
  kAllGather,
  kAllReduce,
  kTraffic,  // messages of fixed sizes, which mean nothing; a chunk is one byte
};

enum class BufferKind : uint8_t { kInput, kOutput, kScratch };

// A send takes its chunks as they are and does not wait for the receiver. The messages between two ranks on one
// channel arrive in order.
enum class StepAction : uint8_t { kSend, kReceive, kCopy, kSum, kWait };

struct ChunkAddress {
  bool operator==(const ChunkAddress&) const = default;

  BufferKind buffer = BufferKind::kInput;
  uint64_t chunk = 0;
};

using StepId = uint32_t;
inline constexpr StepId kNoStep = UINT32_MAX;

// What a step's file calls it.
struct StepLabel {
  int block = -1;  // MSCCL's thread block
  uint64_t number = 0;
};

struct Step {
  bool communicates() const { return action == StepAction::kSend || action == StepAction::kReceive; }
  bool reads() const { return action != StepAction::kReceive && action != StepAction::kWait; }
  bool writes() const { return action != StepAction::kSend && action != StepAction::kWait; }

  int rank = 0;
  StepAction action = StepAction::kWait;
  int peer = -1;
  int channel = 0;
  ChunkAddress from;
  ChunkAddress to;  // a sum adds to it
  uint64_t count = 0;
  std::vector<StepId> after;  // steps of the same rank
  StepLabel label;
};

// How a collective's buffers are cut.
struct Geometry {
  uint64_t inputBlocks() const { return collective == Collective::kAllToAll ? ranks : 1; }
  uint64_t outputBlocks() const { return collective == Collective::kAllReduce ? 1 : ranks; }
  uint64_t inputChunks() const { return inputBlocks() * chunksPerBlock; }
  uint64_t outputChunks() const { return outputBlocks() * chunksPerBlock; }
  // In place, the input is the part of the output that starts at this block.
  uint64_t homeBlock(int rank) const { return collective == Collective::kAllGather ? rank : 0; }

  Collective collective = Collective::kAllToAll;
  int ranks = 0;
  uint64_t chunksPerBlock = 1;
};

// The sizes of the output that a schedule's author meant it for.
struct SizeRange {
  bool holds(uint64_t bytes) const { return bytes >= least && bytes <= most; }

  uint64_t least = 0;
  uint64_t most = INT64_MAX;
};

struct Schedule : Geometry {
  // Throws past kMostSteps.
  StepId add(Step step);
  // Makes room in a rank's scratch buffer.
  ChunkAddress reserve(int rank, uint64_t count);

  // "rank 3, block 1, step 2 (receive output 4-5 from rank 0)"
  std::string describe(StepId id) const;
  // Equal for schedules that do the same, on any host.
  uint64_t digest() const;

  std::string name;
  bool inPlace = false;  // the ways in which it claims to work
  bool outOfPlace = true;
  SizeRange sizes;
  std::vector<uint64_t> scratchChunks;  // by rank
  std::vector<Step> steps;
  const char* stepWord = "step";
};

std::string_view nameOf(Collective collective);
std::string_view nameOf(BufferKind buffer);
// Ignores case, '_' and '-'. Throws for one that Braid does not run.
Collective parseCollective(std::string_view name);

// "output 4-5"
std::string describeChunks(ChunkAddress place, uint64_t count);

// "the schedule has over 5000000 steps, ..."
Error pastLimit(uint64_t limit, std::string_view what);

}  // namespace braid::collective
