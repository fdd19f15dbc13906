// What Braid must know of how an NCCL communicator was made: from which configuration, and from which other one.
#pragma once

#include <cstdint>
#include <string_view>

namespace braid::collective {

struct Lineage {
  // `config` is an ncclConfig_t, or null. All ranks have the same `id`.
  static Lineage ofRoot(std::string_view id, const void* config);
  Lineage ofSplit(const void* config);
  Lineage ofShrink(const void* config, bool aborts) const;

  uint64_t name = 0;       // equal on all its ranks, before they have met
  uint64_t abortFlag = 0;  // equal on those of this process that NCCL aborts together
  unsigned splits = 0;
  bool isBlocking = true;
  bool sharesWithSplits = false;
  bool sharesWithShrinks = false;
  bool mixesGraphs = true;  // whether NCCL orders a graph's work with that outside it

 private:
  Lineage ofChild(const void* config, bool shares) const;
};

}  // namespace braid::collective
