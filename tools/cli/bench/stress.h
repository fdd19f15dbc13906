// The calls of --stress: each pair of ranks has another size in each, and now and then one rank comes late.
// All ranks work out the same from the call's number.
#pragma once

#include <chrono>

#include "cli/bench/pattern.h"
#include "collectives/offload/copy_engine.h"

namespace braid::bench {

class Stress {
 public:
  Stress(int rank, int ranks, size_t mostBytes);

  // How long this rank waits before it makes the call.
  std::chrono::microseconds delayBefore(uint64_t number) const;
  const offload::OffloadCall& prepare(uint64_t number);
  // Of the last call's block from `peer`, and the bytes just after it.
  DataPattern::Mismatch check(int peer) const;

 private:
  size_t bytesOf(int source, int target) const;

  int rank_;
  size_t mostBytes_;
  uint64_t number_ = 0;
  std::vector<std::vector<uint64_t>> sent_;  // by peer
  std::vector<std::vector<uint64_t>> received_;
  offload::OffloadCall call_;
};

}  // namespace braid::bench
