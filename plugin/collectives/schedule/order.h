// One order in which a schedule's steps can run, which proves that it cannot deadlock.
#pragma once

#include "collectives/schedule/schedule.h"

namespace braid::collective {

struct Order {
  // Throws if a message has only one end, if its ends differ in size, or if steps wait for each other.
  static Order of(const Schedule& schedule);

  std::vector<StepId> sequence;

  // By step.
  std::vector<uint32_t> position;  // in the sequence
  std::vector<StepId> partner;     // the other end of its message
  std::vector<StepId> previous;    // the same end of the message before, between those ranks on that channel
};

}  // namespace braid::collective
