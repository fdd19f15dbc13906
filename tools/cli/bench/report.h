// What a run found, as nccl-tests' table and as JSON.
#pragma once

#include <memory>

#include "cli/bench/hosts.h"
#include "cli/bench/messages.h"
#include "cli/bench/schedule.h"
#include "cli/bench/spread.h"

namespace braid::bench {

// One size of the sweep.
struct SizeResult {
  size_t peerBytes;
  size_t chunkBytes;
  size_t messages;  // that one rank sends in one iteration
  double seconds;   // for one iteration
  uint64_t wrongBytes;
  uint64_t iterations;            // those that were timed
  std::vector<double> elapsed{};  // by rank: its own `seconds`
  std::vector<RankTime> rankTimes{};

  Spread spread() const { return Spread(rankTimes); }
};

// Filled in as the run goes, so that a failed run can report how far it got.
struct BenchReport {
  std::string launcher;
  int ranks = 0;
  int channels = 0;
  std::vector<RankInfo> rankInfos;  // by rank, as are the totals
  std::vector<SizeResult> results;
  std::vector<RankTotals> totals;
  std::string error;
  std::vector<HostEntry> hosts;                    // those of --hosts
  std::shared_ptr<const LoadedSchedule> schedule;  // of --schedule
  bool stress = false;                             // then sizes are only limits, and no bandwidth is known

  uint64_t wrongBytes() const;
};

// In bytes a second, without a rank's share for itself.
double busBandwidth(const BenchReport& report, const SizeResult& result);
// "at 4194304 B: rank 3 on b, 2.1 times the median"
std::string describeSlowest(const BenchReport& report, const SizeResult& result);

// The table comes in three parts, so that each row can be shown as soon as it is measured.
std::string formatHeading(const BenchOptions& options, const BenchReport& report);
std::string formatRow(const BenchReport& report, const SizeResult& result);
std::string formatSummary(const BenchReport& report);

std::string formatJson(const BenchOptions& options, const BenchReport& report);

}  // namespace braid::bench
