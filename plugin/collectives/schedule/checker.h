// Proves that a schedule cannot deadlock or race, and that it leaves each chunk where its collective says.
//
// With no race, every run gives what any one run gives. So following the chunks through one order proves them all.
#pragma once

#include "collectives/schedule/schedule.h"

namespace braid::collective {

// One order in which a schedule's steps can run, which proves that it cannot deadlock.
struct StepOrder {
  // Throws if a message has only one end, if its ends differ in size, or if steps wait for each other.
  static StepOrder of(const Schedule& schedule);

  std::vector<StepId> sequence;

  // By step.
  std::vector<uint32_t> position;  // in the sequence
  std::vector<StepId> partner;     // the other end of its message
  std::vector<StepId> previous;    // the same end of the message before, between those ranks on that channel
};

// Throws with the rank and the step at fault, or with the limit that the schedule is past.
StepOrder check(const Schedule& schedule);

// Its parts.
void checkRaces(const Schedule& schedule, const StepOrder& order, bool inPlace);
void checkContents(const Schedule& schedule, const StepOrder& order, bool inPlace);

}  // namespace braid::collective
