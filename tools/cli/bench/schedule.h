// The schedule of --schedule: how it is loaded, and how a rank runs and checks its part on host memory.
#pragma once

#include "cli/bench/options.h"
#include "cli/bench/pattern.h"
#include "cli/bench/proxy_exchanger.h"
#include "collectives/schedule/execution_plan.h"
#include "collectives/schedule/executor.h"

namespace braid::bench {

// It is checked and ready to run. The coordinator and each rank read it for themselves.
struct LoadedSchedule {
  // `ranks` is 0 if the schedule may decide.
  LoadedSchedule(const std::string& source, int ranks);

  const collective::Geometry& geometry() const { return rankPlans.front(); }
  bool isTraffic() const { return geometry().collective == collective::Collective::kTraffic; }
  // The share of a rank's buffer that crosses the network, as nccl-tests counts it.
  double busShare() const;
  // As `sweep`, but with no empty size. Traffic has one: that of what a rank sends, on average.
  std::vector<size_t> sweep(const BenchOptions& options) const;

  std::string name;
  uint64_t digest;
  std::vector<collective::ExecutionPlan> rankPlans;
};

// One rank's part at one size. The scratch lies at the start of the memory. Each iteration of a burst then has a slot
// for its input and output.
class ScheduleRun {
 public:
  ScheduleRun(const BenchOptions& options, const collective::ExecutionPlan& rankPlan, size_t peerBytes);

  size_t bytesFor(int slots) const { return scratchBytes_ + slots * (inputBytes_ + outputBytes_); }

  void prepare(std::span<std::byte> memory, int slot, uint64_t iteration) const;
  // The proxy must have `memory` as both of its buffers.
  void run(std::span<std::byte> memory, int slot, ProxyExchanger& proxy, const OnArrival& onArrival) const;
  DataPattern::Mismatch check(std::span<std::byte> memory, int slot, uint64_t iteration) const;

 private:
  std::span<std::byte> inputOf(std::span<std::byte> memory, int slot) const;
  std::span<std::byte> outputOf(std::span<std::byte> memory, int slot) const;
  std::vector<std::byte> expected(uint64_t iteration) const;

  const BenchOptions& options_;
  const collective::ExecutionPlan& rankPlan_;
  size_t peerBytes_;
  size_t blockBytes_ = 0;
  size_t inputBytes_ = 0;
  size_t outputBytes_ = 0;
  size_t scratchBytes_ = 0;
};

}  // namespace braid::bench
