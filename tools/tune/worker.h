// The process that holds a rank's GPU and NCCL, and carries out rank 0's orders.
#pragma once

#include <set>

#include "tune/nccl.h"
#include "tune/orders.h"

namespace braid::tune {

class Worker {
 public:
  explicit Worker(const Start& start);

  // Returns the answer.
  std::string obey(const Order& order);

 private:
  std::string join(const Seat& seat);
  std::string offer(const Run& run);
  std::chrono::nanoseconds time(const Run& run);

  Gpu gpu_;
  Nccl nccl_;
  std::set<std::pair<int, int>> connected_;  // collectives and methods that this communicator has run
};

// Prepares the process's environment for a Worker.
void adopt(const Start& start);

}  // namespace braid::tune
