#pragma once

#include <bit>
#include <set>

#include "collectives/runtime/nccl_library.h"
#include "collectives/schedule/selector.h"
#include "common/log.h"

namespace braid::collective {

// NCCL lends its log only to plugins, so this one goes to standard error. Only warnings, unless NCCL_DEBUG is INFO.
Log& libraryLog();

inline constexpr std::string_view kRanksDiffer = "the ranks' settings differ";

// Rank 0 logs each choice once for each kind of call and power of two.
class ChoiceLog {
 public:
  explicit ChoiceLog(const NcclCalls& nccl) : ranks_(nccl.ranks()), logs_(nccl.rank() == 0) {}

  void note(std::string_view call, std::optional<uint64_t> bytes, Decision decision) {
    if (!logs_ || !logged_.insert({call, bytes ? static_cast<int>(std::bit_width(*bytes)) : -1, decision.name}).second)
      return;
    libraryLog().info("{}{} on {} ranks: {}, since {}", call, bytes ? text(" of {} bytes", *bytes) : "", ranks_,
                      decision.name, decision.reason);
  }

 private:
  int ranks_;
  bool logs_;
  std::set<std::tuple<std::string_view, int, std::string_view>> logged_;
};

inline void warnOfNoOffload(const Error& error) {
  libraryLog().warn("all-to-all goes without the offload engine, which cannot start: {}", error.what());
}

}  // namespace braid::collective
