// One rank's part of a collective, as stages that run one after another on a stream.
//
// Both ends of a message are in the same round, and in the same order among those between their two ranks. So no rank
// waits for a later round of another, even if a send has to wait for its receive, as NCCL's does.
#pragma once

#include "collectives/schedule/checker.h"

namespace braid::collective {

struct LocalMove {
  bool sums;
  ChunkAddress from;
  ChunkAddress to;
  uint64_t count;
};

struct PeerTransfer {
  bool sends;
  int peer;
  ChunkAddress place;
  uint64_t count;
};

// It has moves or transfers, not both. They may run at once.
struct Stage {
  uint32_t round;
  std::vector<LocalMove> moves;
  std::vector<PeerTransfer> transfers;
};

struct ExecutionPlan : Geometry {
  int rank = 0;
  bool inPlace = false;  // it finds its input in the output, and names no input chunk
  bool writesInput = false;
  bool straight = false;  // an all-to-all in which each block goes whole from an input to an output
  uint64_t scratchChunks = 0;
  uint64_t mostScratchChunks = 0;  // no rank has more
  std::vector<Stage> stages;
};

// Each rank's plan for a checked schedule, with every message in the earliest round that its sender allows.
std::vector<ExecutionPlan> lower(const Schedule& schedule, const StepOrder& order);

// The other way: adds to `schedule` steps that wait for one stage after another.
void appendSteps(Schedule& schedule, const ExecutionPlan& plan);

}  // namespace braid::collective
