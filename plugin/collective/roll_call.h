// How the ranks of a communicator learn, through NCCL, where each is and whether all would choose alike.
#pragma once

#include "base/environment.h"
#include "collective/nccl_library.h"
#include "collective/scratch.h"

namespace braid::collective {

struct Answer {
  // Its first word tells an answer from one that has not come, and this layout from any later one.
  static constexpr uint64_t kMark = 0x3130'6469'6172'6242;

  uint64_t mark = kMark;
  uint64_t host = 0;
  uint64_t digest = 0;  // of all that its choices depend on
  uint64_t failed = 0;
};

// Equal where NCCL sees one host.
uint64_t hostKey(const Environment& environment);

// Every rank's answer, by rank. It blocks until all have given theirs.
std::vector<Answer> callRoll(const Answer& own, const NcclCalls& nccl, const Cuda& cuda, Scratch& scratch);

}  // namespace braid::collective
