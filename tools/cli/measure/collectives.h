// The collective library on a worker's communicator. It is loaded, so that what is timed is what jobs run.
#pragma once

#include "braid/braid.h"
#include "cli/measure/nccl.h"

namespace braid::measure {

class CollectiveLibrary {
 public:
  // Throws if this host has none.
  static SharedLibrary load();

  // All ranks of the communicator make theirs together.
  CollectiveLibrary(const Nccl& nccl, const RankGpu& gpu);
  // Not in a destructor, which after a failure would wait for a kernel that never ends.
  void close() const;

  std::vector<std::string> librarySchedules() const;
  void enqueue(const std::string& schedule, size_t floatsEach) const;

 private:
  void check(braidResult_t result) const;

  SharedLibrary library_;
  const RankGpu& gpu_;
  braidComm_t comm_ = nullptr;
  decltype(braidScheduleFind)* find_ = library_.find<decltype(braidScheduleFind)>("braidScheduleFind");
  decltype(braidScheduleRun)* run_ = library_.find<decltype(braidScheduleRun)>("braidScheduleRun");
};

}  // namespace braid::measure
