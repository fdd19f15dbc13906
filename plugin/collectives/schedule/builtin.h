// The all-to-all algorithms that Braid has for any number of ranks. A rank works out only its own plan.
#pragma once

#include "collectives/schedule/execution_plan.h"
#include "collectives/schedule/partitions.h"

namespace braid::collective {

inline constexpr std::string_view kBuiltinNames = "direct, grouped, grouped:WIDTH or two-level";

class Builtin {
 public:
  // Nothing for a name that is none of kBuiltinNames. Throws for a bad width.
  static std::optional<Builtin> named(std::string_view name);
  // Those that may be faster than NCCL's own there.
  static std::vector<Builtin> contenders(const Partitions& partitions);

  std::string name() const;
  ExecutionPlan plan(const Partitions& partitions, int rank) const;
  // The plans of all ranks, as steps. Throws at once if they would be past kMostSteps.
  Schedule schedule(const Partitions& partitions) const;

 private:
  enum class Kind { kDirect, kGrouped, kTwoLevel };

  explicit Builtin(Kind kind, int width = 0) : kind_(kind), width_(width) {}

  Kind kind_;
  int width_;
};

}  // namespace braid::collective
