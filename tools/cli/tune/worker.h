// The process that holds a rank's GPU and NCCL, and carries out rank 0's orders.
#pragma once

#include <memory>
#include <set>

#include "cli/tune/collectives.h"
#include "cli/tune/orders.h"
#include "cli/tune/stand.h"

namespace braid::tune {

class Worker {
 public:
  explicit Worker(const Start& start);

  // Returns the answer.
  std::string obey(const Order& order);

 private:
  std::string join(const Seat& seat);
  std::string offer(const Run& run);
  Contenders contenders(bool start);
  std::chrono::nanoseconds time(const Run& run);
  void enqueue(const Run& run) const;

  Gpu gpu_;
  Nccl nccl_;
  std::set<std::pair<int, int>> connected_;  // collectives and methods that this communicator has run
  std::unique_ptr<Collectives> collectives_;
  std::set<std::pair<std::string, uint64_t>> rehearsed_;  // schedules and sizes, which then have their scratch
};

// Prepares the process's environment for a Worker.
void adopt(const Start& start);

}  // namespace braid::tune
