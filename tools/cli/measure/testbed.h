// The ranks of a job as one instrument, which times collectives under real NCCL.
#pragma once

#include <numeric>
#include <span>

#include "tuner/profile.h"

namespace braid::measure {

using Variables = decltype(tuner::Profile::variables);

struct TimedTrial {
  tuner::Op op;
  uint64_t bytes;                       // the whole buffer, as NCCL tells a tuner
  std::optional<tuner::Choice> choice;  // unset: NCCL's own
  int iterations = 1;
  std::string schedule;  // of the collective library's, for all-to-all; empty: NCCL's own
};

// The collective library's all-to-alls that are worth measuring on a communicator.
struct LibrarySchedules {
  std::vector<std::string> names;
  std::string error;  // if the library cannot run there

  void fields(auto& visit) { visit(names, error); }
};

// Ranks are numbered so that those of one host follow each other. Every call throws if a rank fails.
class TimingTestbed {
 public:
  virtual ~TimingTestbed() = default;

  virtual int ranks() const = 0;

  // NCCL reads its variables once, so each set needs new processes. The user's own win. Returns NCCL's version code.
  virtual int restart(const Variables& variables) = 0;

  // Replaces the communicator with one of `members`, which begin with rank 0.
  virtual tuner::Layout join(std::span<const int> members) = 0;

  tuner::Layout joinAll() {
    std::vector<int> all(ranks());
    std::iota(all.begin(), all.end(), 0);
    return join(all);
  }

  virtual tuner::Offer offer(tuner::Op op, uint64_t bytes) = 0;
  virtual LibrarySchedules librarySchedules() { return {}; }

  // Microseconds for one of the iterations, which run back to back, on the slowest rank.
  virtual double time(const TimedTrial& trial) = 0;
};

}  // namespace braid::measure
