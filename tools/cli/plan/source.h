// The schedule that a command line names: a file, or a built-in one for so many ranks.
#pragma once

#include "collectives/schedule/checker.h"

namespace braid::plan {

struct ScheduleSource {
  std::string name;
  int ranks = 0;           // 0: as the file or the partitions have it
  std::string partitions;  // their sizes: "8" for all, or "3,5,4". Empty: BRAID_PARTITION_SIZE, or else 8
};

struct CheckedSchedule {
  // Errors name the source.
  static CheckedSchedule from(const ScheduleSource& source);

  collective::Schedule schedule;
  collective::StepOrder order;
};

inline constexpr std::string_view kTrafficNotice =
    "It has fixed sizes and names no chunks, so it is traffic: nothing tells what its messages mean.";

}  // namespace braid::plan
