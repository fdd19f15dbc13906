// What a run found, as nccl-tests' table and as JSON.
#pragma once

#include <memory>

#include "cli/bench/hosts.h"
#include "cli/bench/messages.h"
#include "cli/bench/script.h"
#include "cli/bench/spread.h"

namespace braid::bench {

// One size of the sweep.
struct Result {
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
struct Report {
  std::string launcher;
  int ranks = 0;
  int channels = 0;
  std::vector<Greeting> greetings;  // by rank, as are the totals
  std::vector<Result> results;
  std::vector<Totals> totals;
  std::string error;
  std::vector<Host> hosts;               // those of --hosts
  std::shared_ptr<const Script> script;  // of --schedule
  bool offload = false;
  bool stress = false;  // then sizes are only limits, and no bandwidth is known

  uint64_t wrongBytes() const;
};

// In bytes a second, without a rank's share for itself.
double busBandwidth(const Report& report, const Result& result);
// "at 4194304 B: rank 3 on b, 2.1 times the median"
std::string describeSlowest(const Report& report, const Result& result);

// The table comes in three parts, so that each row can be shown as soon as it is measured.
std::string formatHeading(const Options& options, const Report& report);
std::string formatRow(const Report& report, const Result& result);
std::string formatSummary(const Report& report);

std::string formatJson(const Options& options, const Report& report);

}  // namespace braid::bench
