// Times several choices for one collective of one size, in turns, so that a disturbance falls on all alike.
#pragma once

#include "cli/tune/stand.h"

namespace braid::tune {

// The samples of one choice.
class Runner {
 public:
  // It takes the first at once. `stretch` makes each sample so many times as long.
  Runner(Stand& stand, const Trial& trial, int stretch = 1);

  void runOnce();

  const std::optional<tuner::Choice>& choice() const { return trial_.choice; }
  double us() const;  // the median
  double slowestUs() const;

 private:
  Stand* stand_;
  Trial trial_;
  int stretch_;
  std::vector<double> samples_;
};

struct Result {
  tuner::Choice choice;
  double us;
};

// Each of `methods` with its best count of channels. Those that are far behind run fewer than `rounds` times.
std::vector<Result> race(Stand& stand, tuner::Op op, uint64_t bytes, std::span<const tuner::Method> methods,
                         int rounds);

// NCCL's own choice, in microseconds.
double timeAlone(Stand& stand, tuner::Op op, uint64_t bytes, int rounds);

}  // namespace braid::tune
