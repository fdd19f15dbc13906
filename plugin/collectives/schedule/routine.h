// One rank's part of a collective, as stages that run one after another on a stream.
//
// Both ends of a message are in the same round, and in the same order among those between their two ranks. So no rank
// waits for a later round of another, even if a send has to wait for its receive, as NCCL's does.
#pragma once

#include "collectives/schedule/order.h"

namespace braid::collective {

struct Move {
  bool sums;
  Place from;
  Place to;
  uint64_t count;
};

struct Transfer {
  bool sends;
  int peer;
  Place place;
  uint64_t count;
};

// It has moves or transfers, not both. They may run at once.
struct Stage {
  uint32_t round;
  std::vector<Move> moves;
  std::vector<Transfer> transfers;
};

struct Routine : Geometry {
  int rank = 0;
  bool inPlace = false;  // it finds its input in the output, and names no input chunk
  bool writesInput = false;
  bool straight = false;  // an all-to-all in which each block goes whole from an input to an output
  uint64_t scratchChunks = 0;
  uint64_t mostScratchChunks = 0;  // no rank has more
  std::vector<Stage> stages;
};

// Each rank's routine for a checked schedule, with every message in the earliest round that its sender allows.
std::vector<Routine> lower(const Schedule& schedule, const Order& order);

// The other way: adds to `schedule` steps that wait for one stage after another.
void appendSteps(Schedule& schedule, const Routine& routine);

}  // namespace braid::collective
